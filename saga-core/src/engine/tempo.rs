//! Whether the batches of a plain handler should run side by side.
//!
//! Such a batch runs one event after another. If even its quickest event is slow, it mostly waits,
//! as for a database across a network, and more batches at once get more done. But not if they
//! wait for each other's rows: then each one more makes all of them slower.

use std::time::Duration;

/// An event that takes longer than this mostly waits.
const DISTANT: Duration = Duration::from_micros(400);

/// How long each of several batches runs, so that they seldom meet on a row.
const SHORT: Duration = Duration::from_millis(25);

#[derive(Default)]
pub(super) struct Tempo {
    /// About the least time that an event has lately taken.
    quickest: Option<Duration>,
    /// Moving averages for a batch's first event, which alone can wait long for a row, and the rest.
    first: Duration,
    later: Duration,
}

impl Tempo {
    /// The `n_th` event of a batch took this long.
    pub fn took(&mut self, n_th: usize, time: Duration) {
        if n_th == 0 {
            self.first = (self.first * 7 + time) / 8;
            self.quickest = self.quickest.map(|last| last.min(time));
        } else {
            self.later = (self.later * 7 + time) / 8;
            // It rises slowly, but one very slow event is enough.
            let rise = |last: Duration| last + (last / 64).max(time / 256);
            self.quickest = Some(self.quickest.map_or(time, rise).min(time));
        }
    }

    /// The size of the batches, if they are to run side by side.
    pub fn spread(&self) -> Option<usize> {
        let contended = self.first > 4 * self.later + SHORT / 5;
        let each = self.quickest.filter(|each| *each > DISTANT && !contended)?;
        Some((SHORT.div_duration_f32(each) as usize).max(2))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs batches whose events take so many microseconds, and gives the last verdict.
    fn after(tempo: &mut Tempo, batches: usize, events: &[u64]) -> Option<usize> {
        for _ in 0..batches {
            for (n_th, micros) in events.iter().enumerate() {
                tempo.took(n_th, Duration::from_micros(*micros));
            }
        }
        tempo.spread()
    }

    #[test]
    fn batches_run_side_by_side_only_while_even_the_quickest_event_waits() {
        let tempo = &mut Tempo::default();
        assert_eq!(after(tempo, 1, &[2_400, 2_400]), Some(10));
        // A busy machine delays most events, but not all.
        assert_eq!(after(tempo, 20, &[5_000, 100, 5_000, 5_000]), None);
        assert_eq!(after(tempo, 1, &[200_000, 200_000]), Some(27));
        assert_eq!(after(tempo, 500, &[50_000, 50_000]), Some(2));
        assert_eq!(after(tempo, 1, &[100]), None);
    }

    #[test]
    fn batches_that_wait_for_each_others_rows_run_one_at_a_time() {
        let tempo = &mut Tempo::default();
        assert_eq!(after(tempo, 20, &[2_400, 2_400, 2_400]), Some(10));
        assert_eq!(after(tempo, 1, &[25_000, 2_400, 2_400]), Some(10));
        assert_eq!(after(tempo, 3, &[100_000, 2_400, 2_400]), None);
        assert_eq!(after(tempo, 20, &[2_400, 2_400, 2_400]), Some(10));
    }
}
