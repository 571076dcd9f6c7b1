"""The `sea` command. Each command imports `modeling_sea` only once its flags are parsed."""
