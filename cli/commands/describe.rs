//! The commands `schema` and `completions`, which describe Flyball to editors and shells.

use std::io::{self, Write};
use std::process::ExitCode;

use clap::{Args, Command};
use clap_complete::Shell;
use flyball::Settings;

use crate::failure::Done;
use crate::output::Output;

#[derive(Args)]
pub(crate) struct Schema {}

impl Schema {
    pub(crate) fn run(self, out: Output) -> Done {
        let schema = Settings::schema();
        out.item(&schema, &format!("{schema:#}"))?;
        Ok(ExitCode::SUCCESS)
    }
}

#[derive(Args)]
pub(crate) struct Completions {
    /// The shell to print completions for
    shell: Shell,
}

impl Completions {
    pub(crate) fn run(self, mut command: Command) -> Done {
        // The generator panics if it cannot write, so it writes to memory first.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut command, "flyball", &mut script);
        io::stdout().write_all(&script)?;
        Ok(ExitCode::SUCCESS)
    }
}
