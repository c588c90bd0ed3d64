"""The executables in a project's `.agents/tools/`, as tools and as slash commands."""

FOLDER = ".agents/tools"
SERVER = "local"  # the name by which `allowed_tools` refers to them
