//! Running other programs.

use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};

/// Shows a command, runs it, and fails if it does.
pub fn run(command: &mut Command) -> Result<()> {
    let words = [command.get_program()].into_iter().chain(command.get_args());
    let line = words.map(|word| word.to_string_lossy()).collect::<Vec<_>>().join(" ");
    eprintln!("\n$ {line}");
    let began = Instant::now();
    let status = command.status().with_context(|| format!("cannot run `{line}`"))?;
    ensure!(status.success(), "`{line}` failed ({status})");
    eprintln!("({:.1} s)", began.elapsed().as_secs_f32());
    Ok(())
}
