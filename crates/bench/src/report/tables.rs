//! The tables.

use super::number;
use crate::artifact::{Row, Side};
use crate::contenders::{FLOOR, SERVERY, UNSUPPORTED};
use crate::stats::Change;
use crate::workloads::Measure;

const NONE: &str = "–";

/// Every table that the rows have something for, and then why any cell is empty.
pub fn tables(rows: &[Row]) -> String {
    let (pairs, race): (Vec<&Row>, Vec<&Row>) = rows.iter().partition(|row| row.paired);
    let (rates, others): (Vec<&Row>, Vec<&Row>) =
        race.iter().partition(|row| row.measure == Measure::Rate);
    let (layers, others): (Vec<&Row>, Vec<&Row>) =
        others.iter().partition(|row| row.measure == Measure::LayerCost);
    let cpu = |side: &Side| {
        let user = side.figure(|load| load.user_cpu_us)?;
        Some(format!("{} + {}", number(user), number(side.figure(|load| load.kernel_cpu_us)?)))
    };
    let p99_and_memory = |side: &Side| {
        let (p99, peak) = (side.figure(|it| it.p99_us)?, side.figure(|it| it.peak_memory_mib)?);
        Some(format!("{} / {}", number(p99 / 1e3), number(peak)))
    };
    let sections = [
        ("Requests or messages a second; more is better", standings(&rates)),
        ("Time, memory and losses; less is better", standings(&others)),
        ("The server's CPU for each request, in µs: user + kernel", grid(&rates, |_, it| cpu(it))),
        (
            "At that full rate: p99 in ms / peak memory in MiB",
            grid(&rates, |_, it| p99_and_memory(it)),
        ),
        ("Side by side; ± is the median absolute deviation, in points", comparisons(&pairs)),
        ("What a layer adds to a call", standings(&layers)),
    ];
    let mut text = String::new();
    for (caption, table) in sections.into_iter().filter(|(_, table)| table.len() > 1) {
        text += &format!("{caption}:\n\n{}\n", markdown(table));
    }
    text + &notes(rows)
}

type Table = Vec<Vec<String>>;

/// A line for each row and a column for each server.
fn grid(rows: &[&Row], cell: impl Fn(&Row, &Side) -> Option<String>) -> Table {
    let mut names: Vec<&str> = Vec::new();
    for side in rows.iter().flat_map(|row| &row.sides) {
        let shown = side.failure.as_deref() != Some(UNSUPPORTED);
        if shown && !names.contains(&side.name.as_str()) {
            names.push(&side.name);
        }
    }
    names.sort_by_key(|name| *name == FLOOR);
    let mut table = vec![["Workload"].iter().chain(&names).map(|name| name.to_string()).collect()];
    for row in rows {
        let cells = names.iter().map(|name| match row.side(name) {
            Some(side) if fault(side).is_some() => "fails".into(),
            side => side.and_then(|side| cell(row, side)).unwrap_or(NONE.into()),
        });
        let title = match row.measure {
            Measure::Rate => row.title.clone(),
            measure => format!("{} ({})", row.title, measure.unit()),
        };
        table.push([title].into_iter().chain(cells).collect());
    }
    table
}

fn standings(rows: &[&Row]) -> Table {
    let mut table = grid(rows, |row, side| {
        let value = row.value(side)?;
        let text = if row.measure == Measure::Roll { value.to_string() } else { number(value) };
        let leads = side.name != FLOOR && Some(value) == best(row, &[FLOOR]);
        Some(if leads { format!("**{text}**") } else { text })
    });
    table[0].push("Lead".into());
    for (line, row) in table[1..].iter_mut().zip(rows) {
        line.push(lead(row).map_or(NONE.into(), |times| format!("{times:.2}×")));
    }
    table
}

fn best(row: &Row, except: &[&str]) -> Option<f64> {
    let sides = row.sides.iter().filter(|side| !except.contains(&side.name.as_str()));
    let better = if row.measure == Measure::Rate { f64::max } else { f64::min };
    sides.filter_map(|side| row.value(side)).reduce(better)
}

/// How many times better servery is than the best of the others.
fn lead(row: &Row) -> Option<f64> {
    let (ours, theirs) = (row.value(row.side(SERVERY)?)?, best(row, &[SERVERY, FLOOR])?);
    let times = if row.measure == Measure::Rate { ours / theirs } else { theirs / ours };
    times.is_finite().then_some(times)
}

fn comparisons(rows: &[&Row]) -> Table {
    let header = "Workload,Sides,Requests/s,Change,p99 change,User µs,Kernel µs,Peak MiB,Decision";
    let mut table = vec![header.split(',').map(String::from).collect()];
    for row in rows {
        let each = |show: &dyn Fn(&Side) -> String| {
            row.sides.iter().map(show).collect::<Vec<_>>().join(" → ")
        };
        let both =
            |pick: fn(&Side) -> Option<f64>| each(&|it| pick(it).map_or(NONE.into(), number));
        let change = |change: Change| format!("{:+.1}% ± {:.1}", change.percent, change.deviation);
        let verdict = row.compare();
        table.push(vec![
            row.title.clone(),
            each(&|side| side.name.clone()),
            each(&|side| row.value(side).map_or(NONE.into(), number)),
            verdict.map_or(NONE.into(), |verdict| change(verdict.rate)),
            verdict.map_or(NONE.into(), |verdict| change(verdict.p99)),
            both(|side| side.figure(|load| load.user_cpu_us)),
            both(|side| side.figure(|load| load.kernel_cpu_us)),
            both(|side| side.figure(|load| load.peak_memory_mib)),
            verdict.map_or("void".into(), |verdict| verdict.decision.to_string()),
        ]);
    }
    table
}

/// Why a side that should have run has no figure.
fn fault(side: &Side) -> Option<&str> {
    side.failure.as_deref().filter(|reason| *reason != UNSUPPORTED)
}

/// One line for each server and reason.
fn notes(rows: &[Row]) -> String {
    let mut notes: Vec<(&str, &str, Vec<&str>)> = Vec::new();
    for (row, side) in rows.iter().flat_map(|row| row.sides.iter().map(move |side| (row, side))) {
        let Some(reason) = fault(side) else { continue };
        match notes.iter_mut().find(|note| (note.0, note.1) == (&side.name, reason)) {
            Some(note) => note.2.push(&row.workload),
            None => notes.push((&side.name, reason, vec![&row.workload])),
        }
    }
    let lines = notes.into_iter().map(|(name, reason, workloads)| {
        // A server wrote part of this, so it has to stay inside its code span.
        let reason = reason.replace('`', "'").replace(char::is_control, " ");
        format!("- {name} fails {}: `{reason}`\n", workloads.join(", "))
    });
    lines.collect()
}

fn markdown(mut table: Table) -> String {
    let width = |column: usize| table.iter().map(|line| line[column].chars().count()).max();
    let widths: Vec<usize> = (0..table[0].len()).map(|it| width(it).unwrap_or(0).max(3)).collect();
    let rule = widths
        .iter()
        .enumerate()
        .map(|(column, width)| "-".repeat(width - 1) + if column == 0 { "-" } else { ":" });
    table.insert(1, rule.collect());
    let mut text = String::new();
    for line in table {
        text += &format!("| {:<1$} |", line[0], widths[0]);
        for (cell, width) in line.iter().zip(&widths).skip(1) {
            text += &format!(" {cell:>width$} |");
        }
        text.push('\n');
    }
    text
}
