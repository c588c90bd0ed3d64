-- Options for require("avante").setup(), or for `opts` in a lazy.nvim spec.
return {
  provider = "octomind",
  acp_providers = {
    octomind = {
      command = "octomind-acp",
      args = {},
      -- avante gives an agent PATH and nothing else. Pass on the rest, so that
      -- Octomind finds its keys and your commands run as they do in Neovim.
      env = vim.fn.environ(),
    },
  },
}
