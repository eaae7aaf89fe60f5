use std::time::Duration;

use super::{Action, ResetCause, Snapshot, step};
use crate::common::clock::MonotonicTime;
use crate::object::admission::Admission;
use crate::object::control::{ControlSignal, ControlState, DrainMode, DrainRequest, DrainWindow};
use crate::object::input_gate::{EventSource, PendingEvents, Timeout};
use crate::object::instance_state::InstanceState;

const ABSENT: InstanceState<()> = InstanceState::Absent;
const CONSTRUCTING: InstanceState<()> = InstanceState::Constructing(());
const RUNNING: InstanceState<()> = InstanceState::Running(());
const NEVER: MonotonicTime = MonotonicTime::NEVER;
const DRAIN_TIMEOUT: Duration = Duration::from_secs(30);
const ADMIT_ALARM: Action = Action::Admit(EventSource::Alarm);
const ADMIT_CALL: Action = Action::Admit(EventSource::Call);
const ADMIT_COMPLETION: Action = Action::Admit(EventSource::Completion);

fn to_time(seconds: u64) -> MonotonicTime {
    MonotonicTime(Duration::from_secs(seconds))
}

/// Returns a busy object with no pending event, whose instance would hibernate at 10 s.
fn create_snapshot(control: ControlState, seconds: u64) -> Snapshot {
    let now = to_time(seconds);
    Snapshot {
        now,
        admission: Admission::new(control, DRAIN_TIMEOUT, now, || false),
        events: PendingEvents::default(),
        is_idle: false,
        is_committed: true,
        is_write_buffer_full: false,
        is_eviction_requested: control.signal == ControlSignal::Evict,
        has_unrecorded_retry: false,
        idle_deadline: to_time(10),
    }
}

fn create_idle_snapshot(control: ControlState, seconds: u64) -> Snapshot {
    Snapshot {
        is_idle: true,
        ..create_snapshot(control, seconds)
    }
}

/// Returns a drain that started at 0 s, and so closes at 20 s and expires at 30 s.
fn create_drain(signal: ControlSignal) -> ControlState {
    let request = DrainRequest {
        started_at: to_time(0),
        mode: DrainMode::Graceful,
    };
    ControlState {
        signal,
        drain: Some(request),
        pause_cutoff: None,
    }
}

fn create_pause(signal: ControlSignal) -> ControlState {
    ControlState {
        signal,
        drain: None,
        pause_cutoff: Some(to_time(1)),
    }
}

#[test]
fn events_enter_in_order_of_arrival() {
    let mut snapshot = create_snapshot(ControlState::default(), 5);
    snapshot.events.completion = Some(to_time(3));
    snapshot.events.alarm = Some(to_time(2));
    snapshot.events.call = Some(to_time(1));
    assert_eq!(step(&RUNNING, &snapshot), ADMIT_CALL);
    snapshot.events.call = Some(to_time(4));
    assert_eq!(step(&RUNNING, &snapshot), ADMIT_ALARM);
    snapshot.events.completion = Some(to_time(0));
    assert_eq!(step(&RUNNING, &snapshot), ADMIT_COMPLETION);
}

#[test]
fn an_exclusive_section_or_a_constructor_admits_only_completions() {
    for (instance, exclusive_deadline) in [(RUNNING, Some(to_time(30))), (CONSTRUCTING, None)] {
        let mut snapshot = create_snapshot(ControlState::default(), 5);
        snapshot.events.completion = Some(to_time(7));
        snapshot.events.alarm = Some(to_time(1));
        snapshot.events.call = Some(to_time(1));
        snapshot.events.exclusive_deadline = exclusive_deadline;
        assert_eq!(step(&instance, &snapshot), Action::Wait(to_time(7)));
        snapshot.now = to_time(7);
        assert_eq!(step(&instance, &snapshot), ADMIT_COMPLETION);
    }
}

#[test]
fn a_completion_that_arrived_before_the_deadline_precedes_the_timeout() {
    let mut snapshot = create_snapshot(ControlState::default(), 99);
    snapshot.events.exclusive_deadline = Some(to_time(30));
    snapshot.events.completion = Some(to_time(29));
    assert_eq!(step(&RUNNING, &snapshot), ADMIT_COMPLETION);
    snapshot.events.completion = Some(to_time(31));
    let expected = Action::Reset(ResetCause::Timeout(Timeout::Exclusive));
    assert_eq!(step(&RUNNING, &snapshot), expected);
}

#[test]
fn a_future_alarm_does_not_delay_hibernation_but_a_due_alarm_does() {
    let mut snapshot = create_idle_snapshot(ControlState::default(), 9);
    snapshot.events.alarm = Some(to_time(60));
    assert_eq!(step(&RUNNING, &snapshot), Action::Wait(to_time(10)));
    snapshot.now = to_time(10);
    assert_eq!(step(&RUNNING, &snapshot), Action::DropInstance);
    assert_eq!(step(&ABSENT, &snapshot), Action::Exit);
    snapshot.now = to_time(60);
    assert_eq!(step(&RUNNING, &snapshot), ADMIT_ALARM);
}

#[test]
fn eviction_drops_only_an_idle_instance() {
    let control = ControlState {
        signal: ControlSignal::Evict,
        ..ControlState::default()
    };
    assert_eq!(
        step(&RUNNING, &create_idle_snapshot(control, 1)),
        Action::DropInstance
    );
    assert_eq!(
        step(&RUNNING, &create_snapshot(control, 1)),
        Action::Wait(NEVER)
    );
}

#[test]
fn an_object_does_not_exit_reload_or_park_before_its_last_commit() {
    let cases = [
        (ControlState::default(), Action::Exit),
        (create_drain(ControlSignal::Run), Action::Reload),
        (create_pause(ControlSignal::Run), Action::Park),
    ];
    for (control, expected) in cases {
        let mut snapshot = create_idle_snapshot(control, 1);
        assert_eq!(step(&ABSENT, &snapshot), expected);
        snapshot.is_committed = false;
        assert_eq!(step(&ABSENT, &snapshot), Action::WaitForCommit(NEVER));
    }
}

#[test]
fn a_retry_that_exists_only_in_memory_keeps_the_task_until_the_host_stops() {
    for (control, expected) in [
        (ControlState::default(), Action::Wait(to_time(5))),
        (create_drain(ControlSignal::Drain), Action::Exit),
    ] {
        let mut send_retry = create_idle_snapshot(control, 1);
        send_retry.events.send = Some(to_time(5));
        assert_eq!(step(&ABSENT, &send_retry), expected);

        let mut alarm_retry = create_idle_snapshot(control, 1);
        alarm_retry.events.alarm = Some(to_time(5));
        alarm_retry.has_unrecorded_retry = true;
        assert_eq!(step(&ABSENT, &alarm_retry), expected);
    }
}

#[test]
fn a_full_write_buffer_delays_events_until_the_commit() {
    let mut snapshot = create_snapshot(ControlState::default(), 1);
    snapshot.events.call = Some(to_time(0));
    snapshot.is_write_buffer_full = true;
    assert_eq!(step(&RUNNING, &snapshot), Action::WaitForCommit(NEVER));
}

#[test]
fn a_drain_admits_alarms_until_its_cutoff_and_resets_at_its_deadline() {
    let step_at = |seconds| {
        let mut snapshot = create_snapshot(create_drain(ControlSignal::Run), seconds);
        snapshot.events.alarm = Some(to_time(5));
        step(&RUNNING, &snapshot)
    };
    assert_eq!(step_at(19), ADMIT_ALARM);
    assert_eq!(step_at(20), Action::Wait(to_time(30)));
    let window = DrainWindow::new(to_time(0), DRAIN_TIMEOUT);
    assert_eq!(step_at(30), Action::Reset(ResetCause::DrainExpired(window)));
}

#[test]
fn a_call_for_newer_code_closes_a_reload_but_not_a_shutdown() {
    let get_cutoff = |signal| {
        Admission::new(create_drain(signal), DRAIN_TIMEOUT, to_time(1), || true).get_cutoff()
    };
    assert_eq!(get_cutoff(ControlSignal::Run), Some(to_time(20)));
    assert_eq!(get_cutoff(ControlSignal::Drain), None);
}

#[test]
fn a_stopping_object_runs_an_alarm_only_ahead_of_a_later_call() {
    let mut snapshot = create_idle_snapshot(create_drain(ControlSignal::Drain), 3);
    snapshot.events.alarm = Some(to_time(1));
    assert_eq!(step(&RUNNING, &snapshot), Action::DropInstance);
    snapshot.events.call = Some(to_time(2));
    assert_eq!(step(&RUNNING, &snapshot), ADMIT_ALARM);
}

#[test]
fn a_paused_object_admits_nested_calls_and_completions_but_no_alarm() {
    let mut snapshot = create_snapshot(create_pause(ControlSignal::Run), 5);
    snapshot.events.alarm = Some(to_time(1));
    assert_eq!(step(&RUNNING, &snapshot), Action::Wait(NEVER));
    snapshot.events.call = Some(to_time(3));
    assert_eq!(step(&RUNNING, &snapshot), ADMIT_CALL);
    snapshot.events.completion = Some(to_time(2));
    assert_eq!(step(&RUNNING, &snapshot), ADMIT_COMPLETION);
}

#[test]
fn a_paused_object_can_be_evicted() {
    let snapshot = create_idle_snapshot(create_pause(ControlSignal::Evict), 5);
    assert_eq!(step(&RUNNING, &snapshot), Action::DropInstance);
    assert_eq!(step(&ABSENT, &snapshot), Action::Park);
}

#[test]
fn an_abort_resets_a_busy_object_and_starts_nothing() {
    let control = create_pause(ControlSignal::Abort);
    assert_eq!(
        step(&RUNNING, &create_snapshot(control, 1)),
        Action::Reset(ResetCause::Abort)
    );
    let mut snapshot = create_idle_snapshot(control, 1);
    snapshot.events.alarm = Some(to_time(0));
    snapshot.events.call = Some(to_time(0));
    assert_eq!(step(&ABSENT, &snapshot), Action::Exit);
}
