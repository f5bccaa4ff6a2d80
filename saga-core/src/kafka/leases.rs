//! The partitions that a member holds, and how far each is settled. This module does no I/O.

use std::collections::BTreeMap;

use crate::store::topics::Opening;

/// From this start at one offset on, the records there are suspected of killing the process.
const SUSPICIOUS_STARTS: i32 = 3;
const MAX_SUSPECTS: i64 = 5_000;

/// One assignment of one partition. The same partition gets a new id when it comes back, so work
/// from before cannot move its offset.
pub(super) type LeaseId = u64;

#[derive(Default)]
pub(super) struct Lease {
    pub partition: i32,
    /// Every record before this offset is handled or stored.
    pub settled: Option<i64>,
    /// The offset that Kafka has, or is about to get.
    pub stored: Option<i64>,
    /// The partition's end, as last asked.
    pub end: i64,
    /// The start that the database has counted.
    pub opening: Option<Opening>,
    /// How many of the next records are suspect.
    pub suspects: usize,
}

impl Lease {
    /// Notes that reading has begun at `opening` for the `starts`-th time in a row.
    pub fn open(&mut self, opening: Opening, starts: i32, end: i64) {
        if starts >= SUSPICIOUS_STARTS {
            self.suspects = (end - opening.offset).clamp(1, MAX_SUSPECTS) as usize;
        }
        self.opening = Some(opening);
    }
}

/// Records of one partition that the engine has not finished.
struct InFlight<Receipt> {
    receipt: Receipt,
    /// The partition's offset moves here once this receipt and all earlier ones are settled.
    next_offset: i64,
}

pub(super) struct Leases<Receipt> {
    pub held: BTreeMap<LeaseId, Lease>,
    granted: LeaseId,
    /// Each lease has a list of its own, oldest first, so it never waits for another's records.
    in_flight: BTreeMap<LeaseId, Vec<InFlight<Receipt>>>,
}

impl<Receipt> Leases<Receipt> {
    pub fn new() -> Self {
        Self {
            held: BTreeMap::new(),
            granted: 0,
            in_flight: BTreeMap::new(),
        }
    }

    pub fn grant(&mut self, lease: Lease) {
        self.granted += 1;
        self.held.insert(self.granted, lease);
    }

    pub fn find(&self, partition: i32) -> Option<LeaseId> {
        self.held
            .iter()
            .find_map(|(id, lease)| (lease.partition == partition).then_some(*id))
    }

    /// Notes that the engine has the lease's records up to `next_offset`.
    pub fn delivered(&mut self, lease: LeaseId, receipt: Receipt, next_offset: i64) {
        self.in_flight.entry(lease).or_default().push(InFlight {
            receipt,
            next_offset,
        });
    }

    /// Moves each partition's offset up to its first receipt that is not settled.
    pub fn settle(&mut self, is_settled: impl Fn(&Receipt) -> bool) {
        self.in_flight.retain(|id, list| {
            let Some(lease) = self.held.get_mut(id) else {
                return false;
            };
            // A settled entry is merged into the one before it. Otherwise the list would grow for
            // as long as one record stays unfinished.
            list.dedup_by(|later, earlier| {
                let merge = is_settled(&later.receipt);
                if merge {
                    earlier.next_offset = later.next_offset;
                }
                merge
            });
            if is_settled(&list[0].receipt) {
                lease.settled = Some(list.remove(0).next_offset);
            }
            !list.is_empty()
        });
    }

    pub fn any_in_flight(&self, leases: &[LeaseId]) -> bool {
        leases.iter().any(|id| self.in_flight.contains_key(id))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn holding(partitions: i32) -> Leases<char> {
        let mut leases = Leases::new();
        for partition in 0..partitions {
            leases.grant(Lease {
                partition,
                ..Lease::default()
            });
        }
        leases
    }

    fn deliver(leases: &mut Leases<char>, partition: i32, receipt: char, next_offset: i64) {
        leases.delivered(leases.find(partition).unwrap(), receipt, next_offset);
    }

    fn settled(leases: &mut Leases<char>, receipts: &str) -> Vec<Option<i64>> {
        leases.settle(|receipt| receipts.contains(*receipt));
        leases.held.values().map(|lease| lease.settled).collect()
    }

    #[test]
    fn an_unsettled_receipt_holds_back_only_its_own_partition() {
        let mut leases = holding(2);
        deliver(&mut leases, 0, 'a', 10);
        deliver(&mut leases, 0, 'b', 20);
        deliver(&mut leases, 1, 'x', 5);
        deliver(&mut leases, 0, 'c', 30);
        assert_eq!(settled(&mut leases, "c"), [None, None]);
        assert_eq!(settled(&mut leases, "cx"), [None, Some(5)]);
        assert_eq!(settled(&mut leases, "acx"), [Some(10), Some(5)]);
        assert_eq!(settled(&mut leases, "abcx"), [Some(30), Some(5)]);
        assert!(leases.in_flight.is_empty());
    }

    #[test]
    fn settled_receipts_do_not_pile_up_behind_an_unsettled_one() {
        let mut leases = holding(1);
        deliver(&mut leases, 0, 'a', 1);
        (2..=1_000).for_each(|next| deliver(&mut leases, 0, 'b', next));
        assert_eq!(settled(&mut leases, "b"), [None]);
        assert_eq!(leases.in_flight.values().flatten().count(), 1);
        assert_eq!(settled(&mut leases, "ab"), [Some(1_000)]);
    }

    #[test]
    fn work_from_an_earlier_assignment_moves_no_offset() {
        let mut leases = holding(1);
        deliver(&mut leases, 0, 'a', 10);
        leases.held.clear();
        leases.grant(Lease::default());
        assert_eq!(settled(&mut leases, "a"), [None]);
    }

    #[test]
    fn the_third_start_suspects_a_bounded_number_of_records() {
        let suspects = |starts, end| {
            let mut lease = Lease::default();
            lease.open(
                Opening {
                    topic: "t".into(),
                    partition: 0,
                    offset: 100,
                },
                starts,
                end,
            );
            lease.suspects
        };
        assert_eq!(
            [suspects(2, 140), suspects(3, 140), suspects(9, 1_000_000)],
            [0, 40, 5_000]
        );
    }
}
