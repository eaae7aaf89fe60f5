//! Durability across a power cut, which unlike a crash loses writes that were not synced.

use std::collections::BTreeMap;
use std::fs;

use bytes::Buf;
use fastrand::Rng;

use crate::harness::{Dormouse, JOURNAL, MixedWorkload, assert_contains_all, read_count_from_env};

const SECTOR_SIZE: usize = 512;

// The operation codes and file ids of the trace that `tests/disk` writes.
const WRITE: u8 = b'w';
const TRUNCATE: u8 = b't';
const SYNC: u8 = b's';
const REPLY: u8 = b'r';
const DATA_FILE: u8 = b'd';
const WAL_FILE: u8 = b'w';
const DATA_DIRECTORY: u8 = b'f';

/// The probabilities that a power cut loses an unsynced write, and each sector of a remaining one.
#[derive(Clone, Copy)]
struct LossProfile {
    write_loss: f64,
    sector_loss: f64,
}

/// The first profile loses every unsynced write.
const LOSS_PROFILES: [LossProfile; 6] = [
    LossProfile {
        write_loss: 1.0,
        sector_loss: 0.0,
    },
    LossProfile {
        write_loss: 0.0,
        sector_loss: 0.0,
    },
    LossProfile {
        write_loss: 0.5,
        sector_loss: 0.0,
    },
    LossProfile {
        write_loss: 0.02,
        sector_loss: 0.0,
    },
    LossProfile {
        write_loss: 0.0,
        sector_loss: 0.02,
    },
    LossProfile {
        write_loss: 0.2,
        sector_loss: 0.2,
    },
];

/// File contents by file id.
type Files = BTreeMap<u8, Vec<u8>>;

#[derive(Clone, Copy)]
struct TraceEntry<'a> {
    operation: u8,
    file_id: u8,
    offset: usize,
    bytes: &'a [u8],
}

#[derive(Default)]
struct DiskModel<'a> {
    synced_files: Files,
    unsynced_entries: Vec<TraceEntry<'a>>,
    /// Whether the directory entry of the WAL is durable.
    is_directory_synced: bool,
}

impl<'a> DiskModel<'a> {
    fn replay(&mut self, entry: TraceEntry<'a>) {
        match (entry.operation, entry.file_id) {
            (SYNC, DATA_DIRECTORY) => self.is_directory_synced = true,
            (SYNC, file_id) => self.sync_file(file_id),
            (_, DATA_FILE | WAL_FILE) => self.unsynced_entries.push(entry),
            _ => {}
        }
    }

    fn sync_file(&mut self, file_id: u8) {
        for entry in self
            .unsynced_entries
            .extract_if(.., |entry| entry.file_id == file_id)
        {
            apply_entry(&mut self.synced_files, entry);
        }
    }

    /// Returns the files after a power cut with one of `profiles`. Unsynced writes reach the disk
    /// in any order, and each is complete, torn or lost.
    fn simulate_power_cut(&self, random: &mut Rng, profiles: &[LossProfile]) -> Files {
        let mut files = self.synced_files.clone();
        let mut unsynced_entries = self.unsynced_entries.clone();
        random.shuffle(&mut unsynced_entries);
        let profile = profiles[random.usize(..profiles.len())];
        for entry in unsynced_entries {
            if random.f64() < profile.write_loss {
                continue;
            }
            if entry.operation == TRUNCATE {
                apply_entry(&mut files, entry);
                continue;
            }
            let head_length = entry
                .bytes
                .len()
                .min(SECTOR_SIZE - entry.offset % SECTOR_SIZE);
            let (head, tail) = entry.bytes.split_at(head_length);
            let mut offset = entry.offset;
            for bytes in [head].into_iter().chain(tail.chunks(SECTOR_SIZE)) {
                if random.f64() >= profile.sector_loss {
                    apply_entry(
                        &mut files,
                        TraceEntry {
                            offset,
                            bytes,
                            ..entry
                        },
                    );
                }
                offset += bytes.len();
            }
        }
        files
            .retain(|file_id, _| *file_id != WAL_FILE || self.is_directory_synced || random.bool());
        files
    }
}

fn apply_entry(files: &mut Files, entry: TraceEntry<'_>) {
    let contents = files.entry(entry.file_id).or_default();
    let end = entry.offset + entry.bytes.len();
    if entry.operation == TRUNCATE || end > contents.len() {
        contents.resize(end, 0);
    }
    contents[entry.offset..end].copy_from_slice(entry.bytes);
}

/// Parses `trace` up to its last complete entry.
fn parse_trace(mut trace: &[u8]) -> Vec<TraceEntry<'_>> {
    let parse_entry = || {
        let operation = trace.try_get_u8().ok()?;
        let file_id = trace.try_get_u8().ok()?;
        let offset = trace.try_get_u64_le().ok()? as usize;
        let length = trace.try_get_u32_le().ok()? as usize;
        let bytes = trace.split_off(..length)?;
        Some(TraceEntry {
            operation,
            file_id,
            offset,
            bytes,
        })
    };
    std::iter::from_fn(parse_entry).collect()
}

/// Traces a host under load, and verifies its files after each of `cut_count` simulated power cuts.
/// Without `has_fsync`, the WAL sync of each commit is left out of the replay.
fn run_power_cuts(cut_count: usize, has_fsync: bool) -> Result<(), String> {
    let dormouse = Dormouse::new();
    dormouse.run_with_app(JOURNAL, &["deploy"]).expect_success();
    let get_path = |file_id| {
        dormouse.directory().join(if file_id == DATA_FILE {
            "data/dormouse.db"
        } else {
            "data/dormouse.db-wal"
        })
    };
    let mut disk = DiskModel {
        synced_files: [(DATA_FILE, fs::read(get_path(DATA_FILE)).unwrap())].into(),
        ..DiskModel::default()
    };
    let server = dormouse.serve_with_disk_preload("DISK_RECORD", "record");
    MixedWorkload::default().run_until_killed(server, 1500 + 4 * cut_count as u64);
    let trace = fs::read(dormouse.directory().join("record")).unwrap();
    let entries = parse_trace(&trace);
    let checkpoint_count = entries
        .iter()
        .filter(|entry| entry.operation == SYNC && entry.file_id == DATA_FILE)
        .count();
    assert!(
        checkpoint_count >= 2,
        "the trace has only {checkpoint_count} checkpoints"
    );

    let mut random = Rng::with_seed(7);
    let mut cut_indexes: Vec<_> = (0..cut_count)
        .map(|_| random.usize(..entries.len()))
        .collect();
    cut_indexes.sort();
    let profiles = if has_fsync {
        &LOSS_PROFILES[..]
    } else {
        &LOSS_PROFILES[..1]
    };
    let workload = MixedWorkload::default();
    let mut replayed_count = 0;
    let mut reply_count = 0;
    for mut cut_index in cut_indexes {
        // Half of the cuts move to just after a reply, where a missing sync loses acknowledged data.
        let reply_distance = entries[cut_index..]
            .iter()
            .position(|entry| entry.operation == REPLY);
        if let Some(distance) = reply_distance
            && random.bool()
        {
            cut_index += distance + 1;
        }
        cut_index = cut_index.max(replayed_count);
        for entry in &entries[replayed_count..cut_index] {
            match entry.operation {
                REPLY
                    if let Some(start) =
                        entry.bytes.windows(2).rposition(|pair| pair == b"[\"") =>
                {
                    let reply = serde_json::from_slice(&entry.bytes[start..]).unwrap();
                    workload.record_acknowledgement(&reply);
                    reply_count += 1;
                }
                SYNC if !has_fsync && entry.file_id == WAL_FILE => {}
                // The WAL is still synced before a checkpoint, so the database is not corrupted.
                WRITE if !has_fsync && entry.file_id == DATA_FILE => {
                    disk.sync_file(WAL_FILE);
                    disk.replay(*entry);
                }
                _ => disk.replay(*entry),
            }
        }
        replayed_count = cut_index;
        _ = fs::remove_file(get_path(WAL_FILE));
        for (file_id, contents) in disk.simulate_power_cut(&mut random, profiles) {
            fs::write(get_path(file_id), contents).unwrap();
        }
        let check_output = dormouse.run_admin(&["check"]);
        if check_output.code != Some(0) {
            return Err(check_output.stdout + &check_output.stderr);
        }
        workload
            .verify(&dormouse.serve_with(&[]), || dormouse.is_quiescent())
            .map_err(|message| format!("at entry {cut_index}, {message}"))?;
    }
    assert!(
        reply_count > 1000,
        "the trace has only {reply_count} replies"
    );
    Ok(())
}

/// Set `CUTS=1000` for a long run.
#[test]
fn after_a_power_cut_every_acknowledged_turn_is_intact() {
    run_power_cuts(read_count_from_env("CUTS", 15), true).unwrap();
}

#[test]
fn without_fsync_on_commit_acknowledged_turns_are_lost() {
    assert_contains_all(&run_power_cuts(15, false).unwrap_err(), &["acknowledged"]);
}
