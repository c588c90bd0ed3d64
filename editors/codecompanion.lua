-- Run this in place of your own setup() call, or merge the two tables into it.
require("codecompanion").setup({
  adapters = {
    acp = {
      octomind = function()
        -- The goose preset is plain ACP with no login step, so only its name and command change.
        return require("codecompanion.adapters").extend("goose", {
          name = "octomind",
          formatted_name = "Octomind",
          commands = { default = { "octomind-acp" } },
        })
      end,
    },
  },
  interactions = { chat = { adapter = "octomind" } },
})
