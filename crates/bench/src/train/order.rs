//! Lists the functions that a plain server runs, for the linker to place together.
//!
//! They are a fifth of the code. Scattered, they would have the kernel map most of the rest too.

use std::collections::BTreeSet;
use std::fs;

use anyhow::{Result, ensure};

use super::{LENGTH, stop};
use crate::contenders::{Contender, SERVERY};
use crate::measure::Trial;
use crate::process::Server;
use crate::product::RELEASE;
use crate::rig::Rig;
use crate::workloads;

/// What they add to the list comes in this order, so the commonest set-up maps the least.
const WORKLOADS: [&str; 4] = ["access-log", "echo", "starlette", "workers-memory"];
/// The profile cannot tell, since it knows nothing of the standard library or of C.
const TRACER: &str = "valgrind --quiet --tool=callgrind --trace-children=yes --demangle=no \
                      --compress-strings=no --separate-recs=1";

/// One symbol on each line.
pub fn record(rig: &Rig) -> Result<String> {
    let servery = Contender::servery(SERVERY, &rig.checkout.stage(&rig.python, RELEASE)?);
    let (mut order, mut listed) = (String::new(), BTreeSet::new());
    for name in WORKLOADS {
        eprintln!("tracing {name}");
        let workload = workloads::named(name).expect("the workload exists");
        let mut launch = servery.launch(&workload, &[]).map_err(anyhow::Error::msg)?;
        let traces = tempfile::tempdir()?;
        let destination = format!("--callgrind-out-file={}/%p", traces.path().display());
        launch.words.splice(..0, TRACER.split(' ').map(String::from).chain([destination]));
        rig.run(async {
            let server = Server::start(rig, &launch).await?;
            Trial { rig, workload: &workload, length: LENGTH * 4 }.under_load(&server).await?;
            stop(server).await
        })?;

        let mut ran = BTreeSet::new();
        for trace in fs::read_dir(&traces)? {
            ran.extend(functions(&fs::read_to_string(trace?.path())?).map(String::from));
        }
        ensure!(!ran.is_empty(), "the trace has none of servery's functions");
        order.extend(ran.difference(&listed).flat_map(|name| [name, "\n"]));
        listed.append(&mut ran);
    }
    Ok(order)
}

/// The extension's named functions in a trace, where `ob=` gives the object of each later `fn=`.
fn functions(trace: &str) -> impl Iterator<Item = &str> {
    let ours = trace.split("\nob=").filter(|part| {
        part.lines().next().is_some_and(|object| object.contains("/servery/_native."))
    });
    let names = ours.flat_map(str::lines).filter_map(|line| line.strip_prefix("fn="));
    names.filter(|name| !name.starts_with("0x"))
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_the_extensions_own_functions_are_listed() {
        let trace = "events: Ir\nob=/lib/libc.so.6\nfn=memcpy\n0 5\n\
                     ob=/s/servery/_native.so\nfn=first\ncfn=memcpy\nfn=0x0000000000001000\nfn=second\n";
        assert_eq!(super::functions(trace).collect::<Vec<_>>(), ["first", "second"]);
    }
}
