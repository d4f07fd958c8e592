//! The toolchains that every job may read.

/// Toolchains in the home folder. Each holds programs and libraries, and keeps its credentials elsewhere.
#[rustfmt::skip]
pub const TOOLCHAINS: &[&str] = &[
    ".rustup", ".pyenv", ".nvm", ".volta", ".asdf", ".rbenv", ".sdkman/candidates", ".ghcup", ".bun/bin",
    ".deno/bin", "go/bin", "miniconda3", "miniforge3", "anaconda3", ".local/bin", ".local/lib",
    ".local/share/uv/python", ".local/share/uv/tools", ".local/share/pipx", ".local/pipx",
    ".local/share/mise", ".local/share/fnm", ".npm-global",
];
