//! Paired trials in, a decision out. Medians throughout, so that one bad trial decides nothing.

use std::fmt;

use serde::Serialize;

/// A change of up to this many percent is no change.
pub const TOLERANCE: f64 = 5.0;
/// With fewer trials the spread says nothing about the noise.
const FEWEST_TRIALS: usize = 3;

pub fn median(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let mut sorted: Vec<f64> = values.into_iter().collect();
    sorted.sort_by(f64::total_cmp);
    let upper = sorted.get(sorted.len() / 2)?;
    Some(upper.midpoint(sorted[(sorted.len() - 1) / 2]))
}

/// The median of `rates`, with the machine's changes of speed taken out. The speed in a trial is the
/// geometric mean of `all` the sides' rates.
///
/// Plain medians can each come from another speed, and then show a lead that no trial had.
pub fn steady_median(rates: &[f64], all: &[Vec<f64>]) -> Option<f64> {
    let all: Vec<_> = all.iter().filter(|other| other.len() == rates.len()).collect();
    let speed =
        |trial: usize| (all.iter().map(|it| it[trial].ln()).sum::<f64>() / all.len() as f64).exp();
    let shares = rates.iter().enumerate().map(|(trial, rate)| rate / speed(trial));
    Some(median(shares)? * median((0..rates.len()).map(speed))?)
}

/// The order of the sides in a trial. Each side takes each place in turn.
pub fn rotation(sides: usize, trial: usize) -> impl Iterator<Item = usize> {
    (0..sides).map(move |place| (place + trial) % sides)
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Decision {
    Improved,
    Neutral,
    NoisyNeutral,
    Inconclusive,
    Regressed,
}

impl fmt::Display for Decision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Improved => "improved",
            Self::Neutral => "neutral",
            Self::NoisyNeutral => "noisy neutral",
            Self::Inconclusive => "inconclusive",
            Self::Regressed => "regressed",
        })
    }
}

/// How a candidate differs from a reference.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Change {
    /// The median of the per-trial changes.
    pub percent: f64,
    /// Their median absolute deviation, in points.
    pub deviation: f64,
    #[serde(skip)]
    trials: usize,
    /// Trials that moved the other way, or not at all.
    #[serde(skip)]
    dissenting: usize,
}

impl Change {
    /// From one `(reference, candidate)` pair for each trial.
    pub fn between(pairs: impl IntoIterator<Item = (f64, f64)>) -> Option<Self> {
        let changes: Vec<f64> =
            pairs.into_iter().map(|(old, new)| (new / old - 1.0) * 100.0).collect();
        let percent = median(changes.iter().copied())?;
        let deviation = median(changes.iter().map(|change| (change - percent).abs()))?;
        let dissenting = changes.iter().filter(|change| *change * percent <= 0.0).count();
        Some(Self { percent, deviation, trials: changes.len(), dissenting })
    }

    /// For a figure where more is better.
    pub fn decision(&self) -> Decision {
        let beyond_tolerance = self.percent.abs() > TOLERANCE;
        let quiet = self.trials >= FEWEST_TRIALS && self.deviation <= TOLERANCE / 2.0;
        match (beyond_tolerance, self.stands_clear()) {
            (true, true) if self.percent > 0.0 => Decision::Improved,
            (true, true) => Decision::Regressed,
            (true, false) => Decision::Inconclusive,
            (false, _) if quiet => Decision::Neutral,
            (false, _) => Decision::NoisyNeutral,
        }
    }

    /// The limit on dissent is a sign test: from five trials up, even-handed noise of any size
    /// passes it in a given direction about one time in thirty.
    fn stands_clear(&self) -> bool {
        self.trials >= FEWEST_TRIALS
            && self.dissenting <= self.trials.saturating_sub(5) / 3
            && self.percent.abs() > 2.0 * self.deviation
    }
}

#[cfg(test)]
mod tests {
    use super::Decision::*;
    use super::*;

    #[test]
    fn a_change_of_speed_within_a_trial_does_not_hide_a_lead() {
        let all =
            [vec![120.0, 120.0, 120.0, 150.0, 150.0], vec![100.0, 100.0, 125.0, 125.0, 125.0]];
        let [ours, theirs] = [0, 1].map(|side| steady_median(&all[side], &all).unwrap());
        assert!((ours / theirs - 1.2).abs() < 1e-9, "{ours} and {theirs}");
        assert!((120.0..150.0).contains(&ours));
    }

    fn change(candidates: &[f64]) -> Change {
        Change::between(candidates.iter().map(|&candidate| (100.0, candidate))).unwrap()
    }

    #[test]
    fn medians() {
        assert_eq!(median([9.0, 1.0, 2.0]), Some(2.0));
        assert_eq!(median([9.0, 1.0, 2.0, 4.0]), Some(3.0));
        assert_eq!(median([]), None);
    }

    #[test]
    fn change_and_deviation_are_in_points() {
        let change = change(&[90.0, 88.0, 91.0, 50.0, 93.0]);
        assert!((change.percent + 10.0).abs() < 1e-9 && (change.deviation - 2.0).abs() < 1e-9);
    }

    #[test]
    fn pairing_cancels_a_drifting_machine() {
        let speeds = [100.0, 60.0, 140.0, 80.0, 120.0];
        let change = Change::between(speeds.map(|speed| (speed, speed * 0.92))).unwrap();
        assert_eq!(change.decision(), Regressed);
    }

    #[test]
    fn decisions() {
        for (candidates, decision) in [
            (&[100.0, 101.0, 99.0, 100.5, 99.5][..], Neutral),
            (&[96.0, 96.0, 95.5, 96.5, 96.0], Neutral),
            (&[100.0, 101.0, 99.0, 40.0, 100.0], Neutral),
            (&[90.0, 110.0, 100.0, 94.0, 107.0], NoisyNeutral),
            (&[100.0], NoisyNeutral),
            (&[94.0, 93.0, 94.5, 92.0, 94.0], Regressed),
            (&[50.0, 51.0, 49.0], Regressed),
            (&[110.0, 112.0, 109.0, 111.0, 150.0], Improved),
            (&[90.0, 90.0, 90.0, 90.0, 101.0], Inconclusive),
            (&[99.0, 98.0, 93.0, 85.0, 80.0], Inconclusive),
            (&[50.0, 50.0], Inconclusive),
            (&[90.0, 90.0, 90.0, 90.0, 90.0, 90.0, 90.0, 101.0], Regressed),
        ] {
            assert_eq!(change(candidates).decision(), decision, "{candidates:?}");
        }
    }

    /// The share of made-up gates that fail twice, when each run is off by up to `noise`.
    fn failure_rate(true_ratio: f64, noise: f64) -> f64 {
        let mut random = fastrand::Rng::with_seed(3);
        let mut run = move |mean: f64| mean * (1.0 + noise * (random.f64() - random.f64()));
        let mut regressed = || {
            let pairs = (0..5).map(|_| (run(1.0), run(true_ratio)));
            Change::between(pairs).unwrap().decision() == Regressed
        };
        (0..10_000).filter(|_| regressed() && regressed()).count() as f64 / 10_000.0
    }

    #[test]
    fn noise_alone_hardly_ever_fails_the_gate() {
        for noise in [0.05, 0.15, 0.5] {
            assert!(failure_rate(1.0, noise) < 0.002, "{noise}");
        }
    }

    #[test]
    fn a_real_loss_fails_the_gate() {
        assert!(failure_rate(0.9, 0.05) > 0.95);
        assert!(failure_rate(0.75, 0.15) > 0.9);
    }

    #[test]
    fn every_side_goes_first_in_turn() {
        let orders: Vec<Vec<_>> = (0..4).map(|trial| rotation(3, trial).collect()).collect();
        assert_eq!(orders, [[0, 1, 2], [1, 2, 0], [2, 0, 1], [0, 1, 2]]);
    }
}
