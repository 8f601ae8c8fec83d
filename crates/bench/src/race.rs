//! The race: servery against other servers, and against itself with a feature on and off.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use crate::artifact::{Artifact, Setup, write_json};
use crate::contenders::{Contender, Entrant, FLOOR, Launch, PEERS, SERVERY};
use crate::git::Git;
use crate::options::Options;
use crate::rig::Rig;
use crate::runner::Runner;
use crate::workloads::{self, Field, Workload};
use crate::{product, report};

pub fn run(options: &Options) -> Result<()> {
    let whole = workloads::all().into_iter().filter(|workload| workload.field != Field::GateOnly);
    let chosen = options.workloads(whole);
    let rig = Rig::new(options.python.as_deref())?;
    let rivals = rivals(&rig, options)?;
    let servery = Contender::servery(SERVERY, &product::working(&rig)?);
    let needs_layers = chosen.iter().any(|workload| matches!(workload.field, Field::Rust(_)));
    let layers = if needs_layers { product::layers(&rig)? } else { PathBuf::new() };
    let tree = Git(&rig.checkout.root).working_tree().unwrap_or("unknown".into());
    let mut artifact = Artifact { setup: Setup::describe(&rig, &tree, None)?, rows: Vec::new() };
    let path = options.artifact_path(&rig, "race");
    eprintln!("writing each row to {}", path.display());

    rig.run(async || {
        let mut runner = Runner::new(&rig, options.schedule(3, 1.0, options.restart));
        for workload in &chosen {
            let entrants = entrants(workload, &servery, &rivals, &layers);
            artifact.rows.push(runner.run(workload, &entrants).await);
            write_json(&path, &artifact)?;
        }
        Ok(())
    })?;

    println!("\n{}", report::tables(&artifact.rows));
    println!("To put these rows in the manual: cargo xtask bench publish {}", path.display());
    let is_rival = |name: &str| rivals.iter().any(|rival| rival.name == name);
    let mut ours = artifact.rows.iter().flat_map(|row| &row.sides).filter(|it| !is_rival(&it.name));
    ensure!(ours.all(|side| side.failure.is_none()), "servery failed a row; see the notes above");
    Ok(())
}

fn rivals(rig: &Rig, options: &Options) -> Result<Vec<Contender>> {
    let all = options.peers && options.peer.is_empty();
    let wanted = |name: &str| all || options.peer.iter().any(|peer| peer == name);
    let peers = PEERS.iter().filter(|peer| wanted(peer.name));
    let mut rivals: Vec<_> =
        peers.map(|peer| Contender::peer(peer, rig.venv.install(peer.packages))).collect();
    for guest in &options.server {
        let name = &guest.name;
        let taken =
            [SERVERY, FLOOR].contains(&name.as_str()) || rivals.iter().any(|it| it.name == *name);
        ensure!(!taken, "two servers are called {name:?}; give --server another name");
        rivals.push(guest.clone());
    }
    rivals.extend(wanted(FLOOR).then(Contender::floor));
    Ok(rivals)
}

fn entrants(
    workload: &Workload,
    servery: &Contender,
    rivals: &[Contender],
    layers: &Path,
) -> Vec<Entrant> {
    match workload.field {
        Field::Peers | Field::GateOnly => {
            [servery].into_iter().chain(rivals).map(|it| it.entrant(workload)).collect()
        }
        Field::Cost(off, on) => vec![
            ("off".into(), servery.launch(workload, off)),
            ("on".into(), servery.launch(workload, on)),
        ],
        Field::Rust(subjects) => Vec::from(subjects.map(|(name, subject)| {
            let mut words = vec![layers.to_string_lossy().into(), subject.into()];
            words.extend(workload.measure.is_load().then(|| "{port}".into()));
            (name.into(), Ok(Launch { words, python_path: None }))
        })),
    }
}
