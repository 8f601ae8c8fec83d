//! Lists the functions that a plain server runs, for the linker to place together.
//!
//! They are a fifth of the code. Scattered, they would have the kernel map most of the rest too.
//! The busiest come first, which is 2% faster than a list in the order of their names.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use anyhow::{Result, ensure};

use super::{LENGTH, launch, load};
use crate::contenders::{Contender, SERVERY};
use crate::product::RELEASE;
use crate::rig::Rig;
use crate::workloads;

/// What they add to the list comes in this order, so the commonest set-up maps the least.
const WORKLOADS: [&str; 7] =
    ["access-log", "echo", "starlette", "workers-memory", "websocket", "http2", "tls"];
/// The profile cannot tell, since it knows nothing of the standard library or of C.
const TRACER: &str = "valgrind --quiet --tool=callgrind --trace-children=yes --demangle=no \
                      --compress-strings=no --separate-recs=1";

/// One symbol on each line.
pub fn record(rig: &Rig) -> Result<String> {
    let servery = Contender::servery(SERVERY, &rig.checkout.stage(&rig.python, RELEASE)?);
    let (mut order, mut listed) = (String::new(), BTreeSet::new());
    for name in WORKLOADS {
        let workload = workloads::named(name).expect("the workload exists");
        let mut launch = launch(&servery, &workload)?;
        let traces = tempfile::tempdir()?;
        let destination = format!("--callgrind-out-file={}/%p", traces.path().display());
        launch.words.splice(..0, TRACER.split(' ').map(String::from).chain([destination]));
        rig.run(async || load(rig, &launch, &workload, LENGTH * 4).await)?;

        let mut costs = BTreeMap::new();
        for trace in fs::read_dir(&traces)? {
            add_costs(&fs::read_to_string(trace?.path())?, &mut costs);
        }
        ensure!(!costs.is_empty(), "the trace has none of servery's functions");
        let mut ran = Vec::from_iter(costs);
        ran.sort_by_key(|(_, cost)| Reverse(*cost));
        for (name, _) in ran.iter().filter(|(name, _)| listed.insert(name.clone())) {
            order.extend([name, "\n"]);
        }
    }
    Ok(order)
}

/// Adds the instructions that each of the extension's named functions ran itself.
fn add_costs(trace: &str, costs: &mut BTreeMap<String, u64>) {
    let (mut object, mut function, mut previous) = ("", "", "");
    for line in trace.lines() {
        object = line.strip_prefix("ob=").unwrap_or(object);
        function = line.strip_prefix("fn=").unwrap_or(function);
        let is_own_cost = line.starts_with(|first: char| "0123456789+-*".contains(first))
            && !previous.starts_with("calls=");
        if is_own_cost && object.contains("/servery/_native.") && !function.starts_with("0x") {
            let cost = line.split(' ').nth(1).and_then(|cost| cost.parse().ok());
            *costs.entry(function.into()).or_default() += cost.unwrap_or(0);
        }
        previous = line;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_extensions_own_instructions_count() {
        let trace = "ob=/lib/libc.so.6|fn=memcpy|0 5|ob=/s/servery/_native.so|fn=first|0 3|\
                     cfn=memcpy|calls=1 0|0 5|+1 4|fn=0x0000000000001000|0 9|fn=second|0 1";
        let mut costs = BTreeMap::new();
        add_costs(&trace.replace('|', "\n"), &mut costs);
        assert_eq!(Vec::from_iter(costs), [("first".into(), 7), ("second".into(), 1)]);
    }
}
