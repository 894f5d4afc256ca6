# Options, config files and the console.
simclr_add_layer(simclr_cli USES simclr_math simclr_util PUBLIC fmt::fmt
  PRIVATE cxxopts::cxxopts tomlplusplus::tomlplusplus)
# std::regex overflows the stack on a long argument.
target_compile_definitions(simclr_cli PRIVATE CXXOPTS_NO_REGEX)
