//! The flags by which a job is given its inputs.

use std::fs::File;
use std::io::{self, Read};

use clap::Args;
use flyball::Job;

use crate::failure::CommandError;

/// The most bytes that are read of an input. It exceeds the library's limit, even after a byte order mark, so
/// that the library reports an input that is too large.
const MAX_INPUT_BYTES: u64 = (4 << 20) + 4;

#[derive(Args)]
pub(crate) struct Inputs {
    /// Give one of the job's inputs. May be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = named)]
    input: Vec<(String, String)>,
    /// Give an input from a file, or with `-` from standard input
    #[arg(long, value_name = "NAME=FILE", value_parser = named)]
    input_file: Vec<(String, String)>,
}

fn named(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, rest)| (name.into(), rest.into())).ok_or("it lacks the `=`")
}

impl Inputs {
    pub(super) fn give(&self, mut job: Job) -> Result<Job, CommandError> {
        if self.input_file.iter().filter(|(_, file)| file == "-").count() > 1 {
            return Err(CommandError::usage("only one input can come from standard input"));
        }
        for (name, value) in &self.input {
            job = job.input(name, value)?;
        }
        for (name, file) in &self.input_file {
            let unreadable =
                |error| CommandError::usage(format!("input `{name}`: cannot read {file}: {error}"));
            job = job.input(name, read(file).map_err(unreadable)?)?;
        }
        Ok(job)
    }
}

fn read(file: &str) -> io::Result<String> {
    let source: Box<dyn Read> =
        if file == "-" { Box::new(io::stdin()) } else { Box::new(File::open(file)?) };
    let mut bytes = Vec::new();
    source.take(MAX_INPUT_BYTES).read_to_end(&mut bytes)?;
    let text = String::from_utf8_lossy(&bytes);
    Ok(text.strip_prefix('\u{feff}').unwrap_or(&text).to_owned())
}
