//! Results as Markdown tables, which also read well in a terminal, and as a chart.

mod chart;
mod manual;
mod tables;

pub use manual::publish;
pub use tables::tables;

/// Three significant figures, with commas between thousands.
fn number(value: f64) -> String {
    if value < 99.95 {
        let decimals = if value == 0.0 { 0 } else { 1 + usize::from(value < 9.995) };
        return format!("{value:.decimals$}");
    }
    let step = 10_f64.powf(value.log10().floor() - 2.0).max(1.0);
    let mut digits = format!("{:.0}", (value / step).round() * step);
    for comma in (1..digits.len()).rev().skip(2).step_by(3) {
        digits.insert(comma, ',');
    }
    digits
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::artifact::{Artifact, LoadFigures, Row, Sample, Setup, Side};
    use crate::contenders::UNSUPPORTED;
    use crate::workloads::named;

    /// A side with no values has failed.
    fn row(workload: &str, sides: &[(&str, &[f64])]) -> Row {
        let workload = named(workload).unwrap();
        let sample = |&value: &f64| {
            let (user_cpu_us, kernel_cpu_us) = (4e5 / value, 6e5 / value);
            let load = LoadFigures {
                p99_us: 1e8 / value,
                user_cpu_us,
                kernel_cpu_us,
                ..Default::default()
            };
            Sample { value, load: workload.measure.is_load().then_some(load) }
        };
        let sides = sides.iter().map(|&(name, values)| Side {
            name: name.into(),
            samples: values.iter().map(sample).collect(),
            failure: values.is_empty().then(|| {
                if name == "floor" { UNSUPPORTED } else { "status 503 <a> | `b`\nmore" }.into()
            }),
        });
        Row::new(&workload, std::time::Duration::from_secs(1), sides.collect())
    }

    fn artifact(python: &str, rows: Vec<Row>) -> Artifact {
        Artifact { setup: Setup { python: python.into(), ..Setup::default() }, rows }
    }

    #[test]
    fn numbers() {
        let values = [0.0, 0.5, 9.996, 42.14, 99.97, 512.4, 79_449.0, 999_999.0, 1_234_567.0];
        let shown = ["0", "0.50", "10.0", "42.1", "100", "512", "79,400", "1,000,000", "1,230,000"];
        assert_eq!(values.map(number), shown);
    }

    #[test]
    fn tables_of_a_made_up_race() {
        let rows = [
            row("hello", &[("servery", &[80e3, 9e3, 81e3]), ("peer", &[40e3]), ("floor", &[99e3])]),
            row("tls", &[("servery", &[60e3]), ("peer", &[]), ("floor", &[])]),
            row("idle-memory", &[("servery", &[25.0]), ("peer", &[20.0]), ("floor", &[])]),
            row("roll", &[("servery", &[0.0]), ("peer", &[64.0]), ("floor", &[])]),
            row("metrics-cost", &[("off", &[80e3, 70e3, 90e3]), ("on", &[79e3, 69e3, 89e3])]),
        ];
        insta::assert_snapshot!(tables(&rows));
    }

    #[test]
    fn a_later_row_replaces_the_same_row_on_the_same_python() {
        let one = |workload, rate: f64| row(workload, &[("servery", &[rate])]);
        let merged = manual::merge(vec![
            artifact("3.14.8", vec![one("hello", 1.0), one("echo", 2.0)]),
            artifact("3.14.8", vec![one("tls", 3.0)]),
            artifact("3.11.7", vec![one("hello", 4.0)]),
            artifact("3.14.8", vec![one("echo", 5.0), one("tls", 6.0)]),
        ]);
        let rates =
            |run: &Artifact| run.rows.iter().map(|row| row.sides[0].samples[0].value).collect();
        assert_eq!(
            merged.iter().map(rates).collect::<Vec<Vec<_>>>(),
            [&[1.0][..], &[4.0], &[5.0, 6.0]]
        );
    }

    #[test]
    fn bars_are_to_scale() {
        let svg = chart::draw(&[row("hello", &[("servery", &[80e3]), ("peer", &[20e3])])], "a < b");
        assert!(svg.contains(r#"width="220.0""#) && svg.contains(r#"width="55.0""#), "{svg}");
        assert!(svg.contains("a &lt; b"));
    }
}
