//! Makes all objects of a partition idle at the same time, so that the partition can move.
//!
//! During a pause, objects start only the calls that events in flight may be waiting for. If those
//! events do not finish soon, the objects resume for a while. The final pause starts at the cutoff of
//! the drain, and ends by interrupting the objects that are still busy.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::partition_table::PartitionTable;
use crate::backend::PARTITION_COUNT;
use crate::common::clock::MonotonicTime;
use crate::common::limits::MAILBOX_TIMEOUT;
use crate::object::{
    Class, ControlSignal, Delivery, DrainMode, DrainWindow, Envelope, Mailbox, ObjectRuntime, Pause,
};

const PAUSE_DURATION: Duration = Duration::from_millis(500);
const RESUME_DURATION: Duration = Duration::from_secs(2);

/// An object may start an event before it sees a pause, so the cutoff is this much later.
const PAUSE_PROPAGATION_DELAY: Duration = Duration::from_millis(50);

/// Ends the final pause before the calls that it delays time out in their mailboxes.
const MAX_FINAL_PAUSE: Duration = MAILBOX_TIMEOUT.saturating_sub(Duration::from_secs(5));

/// The handoffs in progress on this node.
pub struct HandoffCoordinator {
    /// Keyed by partition. Lock order: the router, then the object registry, then this.
    handoffs: Mutex<HashMap<usize, PartitionHandoff>>,
    /// Each is notified throughout its partition's final pause.
    final_pause_notifies: [Arc<Notify>; PARTITION_COUNT],
}

/// The partitions that accept no more work here. The node releases them once their objects have exited.
#[derive(Default)]
pub struct ClosedPartitions {
    pub partitions: Vec<usize>,
    /// Their work that had not started, in order.
    pub unstarted_work: Vec<Envelope>,
}

impl HandoffCoordinator {
    pub fn new() -> Self {
        Self {
            handoffs: Mutex::default(),
            final_pause_notifies: std::array::from_fn(|_| Arc::default()),
        }
    }

    pub fn get_pause(&self, partition: usize) -> Option<Pause> {
        self.handoffs.lock().get(&partition)?.get_pause()
    }

    pub fn wait_for_final_pause(&self, partition: usize) -> BoxFuture<'static, ()> {
        self.final_pause_notifies[partition]
            .clone()
            .notified_owned()
            .boxed()
    }

    pub fn cancel_all(&self) {
        self.handoffs.lock().clear();
    }

    /// Starts or advances the handoff of each of the `outgoing` partitions, and cancels any other.
    pub fn advance(
        &self,
        objects: &ObjectRuntime,
        table: &PartitionTable,
        outgoing: &[usize],
    ) -> ClosedPartitions {
        if outgoing.is_empty() && self.handoffs.lock().is_empty() {
            return ClosedPartitions::default();
        }
        objects.registry().with_exclusive_access(|awake_objects| {
            let classes = objects.classes().get_snapshot();
            let mut members_by_partition = HashMap::<_, Vec<_>>::new();
            for object in awake_objects {
                let class = classes.get_by_id(object.class_id);
                let member = PartitionMember {
                    class,
                    drain_timeout: class
                        .map_or(Duration::ZERO, |class| class.settings.drain_timeout),
                    name: object.name,
                    mailbox: object.mailbox,
                };
                if let Some(partition) = object.mailbox.partition() {
                    members_by_partition
                        .entry(partition)
                        .or_default()
                        .push(member);
                }
            }
            self.advance_handoffs(members_by_partition, table, outgoing, objects.clock().now())
        })
    }

    fn advance_handoffs(
        &self,
        mut members_by_partition: HashMap<usize, Vec<PartitionMember<'_>>>,
        table: &PartitionTable,
        outgoing: &[usize],
        now: MonotonicTime,
    ) -> ClosedPartitions {
        let mut closed = ClosedPartitions::default();
        let mut handoffs = self.handoffs.lock();
        for partition in outgoing {
            handoffs
                .entry(*partition)
                .or_insert(PartitionHandoff::new(now));
        }
        handoffs.retain(|&partition, handoff| {
            let members = members_by_partition.remove(&partition).unwrap_or_default();
            if !outgoing.contains(&partition) {
                handoff.set_phase(Phase::Resumed { until: now }, &members);
                return false;
            }
            let progress = handoff.advance(&members, now);
            match progress {
                Progress::Waiting => {}
                Progress::InFinalPause => self.final_pause_notifies[partition].notify_waiters(),
                Progress::Quiescent => {
                    table.mark_remote(partition);
                    closed.partitions.push(partition);
                    for member in &members {
                        member.stop(&mut closed.unstarted_work, now);
                    }
                }
            }
            progress != Progress::Quiescent
        });
        closed
    }
}

/// An awake object of a partition.
struct PartitionMember<'a> {
    /// `None` if the class is no longer served.
    class: Option<&'a Arc<Class>>,
    drain_timeout: Duration,
    name: &'a Arc<str>,
    mailbox: &'a Mailbox,
}

impl PartitionMember<'_> {
    /// Signals the object to exit, and appends the work that must follow it to `unstarted_work`.
    fn stop(&self, unstarted_work: &mut Vec<Envelope>, now: MonotonicTime) {
        // Without a class, the object's task rejects its work and exits by itself.
        let Some(class) = self.class else { return };
        while let Some(work) = self.mailbox.pop() {
            if let Some(work) = work.prepare_for_handoff() {
                unstarted_work.push(Envelope {
                    class: class.clone(),
                    name: self.name.clone(),
                    delivery: Delivery::Work(work),
                });
            }
        }
        self.mailbox.send_signal(ControlSignal::Drain, now);
    }
}

struct PartitionHandoff {
    started_at: MonotonicTime,
    phase: Phase,
}

enum Phase {
    Resumed { until: MonotonicTime },
    Paused { since: MonotonicTime, pause: Pause },
}

#[derive(Debug, PartialEq)]
enum Progress {
    Waiting,
    InFinalPause,
    /// Every object is parked, and none can start another call.
    Quiescent,
}

impl PartitionHandoff {
    fn new(now: MonotonicTime) -> Self {
        Self {
            started_at: now,
            phase: Phase::Resumed { until: now },
        }
    }

    fn get_pause(&self) -> Option<Pause> {
        match &self.phase {
            Phase::Paused { pause, .. } => Some(pause.clone()),
            Phase::Resumed { .. } => None,
        }
    }

    fn advance(&mut self, members: &[PartitionMember<'_>], now: MonotonicTime) -> Progress {
        if matches!(self.phase, Phase::Resumed { until } if now >= until) {
            let busy_guard = Arc::new(());
            let pause = Pause {
                cutoff: now + PAUSE_PROPAGATION_DELAY,
                busy_guard: Arc::downgrade(&busy_guard),
            };
            self.set_phase(Phase::Paused { since: now, pause }, members);
        }
        let Phase::Paused {
            since: paused_at,
            ref pause,
        } = self.phase
        else {
            return Progress::Waiting;
        };
        if pause.busy_guard.strong_count() == 0 {
            return Progress::Quiescent;
        }
        let busy_members = members
            .iter()
            .filter(|member| member.mailbox.get_busy_since().is_some());
        let max_drain_timeout = busy_members
            .map(|member| member.drain_timeout)
            .max()
            .unwrap_or_default();
        let final_pause_at = DrainWindow::new(self.started_at, max_drain_timeout).cutoff;
        if paused_at >= final_pause_at {
            self.interrupt_overdue_members(members, paused_at, now);
            return Progress::InFinalPause;
        }
        if now >= paused_at + PAUSE_DURATION {
            let until = final_pause_at.min(now + RESUME_DURATION);
            self.set_phase(Phase::Resumed { until }, members);
        }
        Progress::Waiting
    }

    /// An object's drain starts when it was last idle, so busy neighbours do not shorten it.
    fn interrupt_overdue_members(
        &self,
        members: &[PartitionMember<'_>],
        paused_at: MonotonicTime,
        now: MonotonicTime,
    ) {
        for member in members {
            let Some(busy_since) = member.mailbox.get_busy_since() else {
                continue;
            };
            let window = DrainWindow::new(busy_since.max(self.started_at), member.drain_timeout);
            let earliest = paused_at + (window.deadline.0 - window.cutoff.0);
            if now >= window.deadline.clamp(earliest, paused_at + MAX_FINAL_PAUSE) {
                member.mailbox.request_drain(DrainMode::Immediate, now);
            }
        }
    }

    fn set_phase(&mut self, phase: Phase, members: &[PartitionMember<'_>]) {
        self.phase = phase;
        for member in members {
            member.mailbox.set_pause(self.get_pause());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn to_time(millis: u64) -> MonotonicTime {
        MonotonicTime(Duration::from_millis(millis))
    }

    #[test]
    fn the_drain_timeout_of_each_object_starts_when_it_was_last_idle() {
        let name = "a".into();
        let mailboxes = [(); 2].map(|()| Mailbox::new(Some(0), None, to_time(0)));
        let members = mailboxes.each_ref().map(|mailbox| PartitionMember {
            class: None,
            drain_timeout: Duration::from_secs(30),
            name: &name,
            mailbox,
        });
        let mut handoff = PartitionHandoff::new(to_time(0));
        let mut paused_millis = 0;
        let mut interrupted_at = [None; 2];
        for millis in (0..50_000).step_by(100) {
            let now = to_time(millis);
            handoff.advance(&members, now);
            if handoff.get_pause().is_some() && millis < 20_000 {
                paused_millis += 100;
            }
            if millis <= 10_000 {
                mailboxes[1].try_park(now, |_| false);
            }
            for (time, mailbox) in interrupted_at.iter_mut().zip(&mailboxes) {
                if mailbox.poll_status(now).control.drain.is_some() {
                    time.get_or_insert(millis);
                }
            }
        }
        assert_eq!(paused_millis, 4000);
        assert_eq!(interrupted_at, [Some(30_000), Some(40_000)]);

        for mailbox in &mailboxes {
            mailbox.try_park(to_time(50_000), |_| false);
        }
        assert_eq!(
            handoff.advance(&members, to_time(50_000)),
            Progress::Quiescent
        );
    }
}
