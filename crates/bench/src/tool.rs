//! Running git, pip and the like.

use std::process::Command;

use anyhow::{Context, Result, ensure};

/// What the command printed, trimmed. If it fails, the error holds what it complained of.
pub fn output(command: &mut Command) -> Result<String> {
    let program = command.get_program().to_string_lossy().into_owned();
    let output = command.output().with_context(|| format!("could not run {program}"))?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{program} failed: {}", complaint.trim());
    Ok(String::from_utf8_lossy(&output.stdout).trim().into())
}
