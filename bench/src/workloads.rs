//! The workload definitions of the comparison table.

use crate::server::ServerConfig;

/// A method and its JSON arguments. A `method` that starts with `/` is a path for the fetch
/// handler.
#[derive(Clone, Copy)]
pub struct Call<'a> {
    pub method: &'a str,
    pub body: &'a str,
}

impl<'a> Call<'a> {
    pub const fn new(method: &'a str, body: &'a str) -> Self {
        Self { method, body }
    }
}

#[derive(Clone, Copy)]
pub struct Workload {
    pub name: &'static str,
    pub class: &'static str,
    /// The measured call. [`Workload::expand_template`] expands its placeholders, except `{other}`,
    /// which the load generator replaces with the name of the next object.
    pub call: Call<'static>,
    /// Made `setup_call_count` times on each object before a run.
    pub setup_call: Call<'static>,
    pub setup_call_count: u64,
    pub verification: Verification,
    /// A number of bytes, keys or rows, depending on `call`.
    pub size: u64,
    pub object_count: u64,
    pub distribution: Distribution,
    pub connection_count: u64,
    pub config: ServerConfig,
    pub target: Target,
}

#[derive(Clone, Copy)]
pub enum Verification {
    /// Each measured call adds `increment` to the sum of the counters that `read_call` returns.
    Counters {
        read_call: Call<'static>,
        increment: u64,
    },
    /// Maps the workload's `size` to the expected reply, or to its length if the reply is not a
    /// number.
    Reply(fn(u64) -> u64),
    /// Every WebSocket receives each message of its room. Each object is one room.
    Deliveries { senders_per_room: u64 },
}

/// How the load generator selects the object for each call.
#[derive(Clone, Copy, PartialEq)]
pub enum Distribution {
    Uniform,
    Skewed,
    /// Each call creates a new object.
    Sequential,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Target {
    /// The minimum ratio of Dormouse's rate to workerd's.
    MinRateRatio(f64),
    /// The ratio is reported, but has no threshold.
    ReportOnly,
    /// workerd cannot run the workload.
    DormouseOnly,
}

impl Workload {
    /// Replaces `{size}` in `template` with `size`, and `{text}` with a string of `size` bytes.
    pub fn expand_template(&self, template: &str) -> String {
        let expanded = template.replace("{size}", &self.size.to_string());
        if !expanded.contains("{text}") {
            return expanded;
        }
        expanded.replace("{text}", &"x".repeat(self.size as usize))
    }

    /// Multiplies `size` by `factor`, or `object_count` if `size` is 1. Returns `None` if the
    /// workload cannot be scaled.
    pub fn scale_by(self, factor: u64) -> Option<Self> {
        if factor == 1 {
            return Some(self);
        }
        if let Verification::Deliveries { .. } = self.verification {
            return None;
        }
        if self.size > 1 {
            // Ten times the size of these workloads would exceed the limit for a value.
            if self.target == Target::DormouseOnly {
                return None;
            }
            return Some(Self {
                size: self.size * factor,
                ..self
            });
        }
        if self.object_count > 1 {
            return Some(self.with_objects(self.object_count * factor));
        }
        None
    }

    pub const fn with_objects(self, object_count: u64) -> Self {
        Self {
            object_count,
            ..self
        }
    }

    pub const fn with_connections(self, connection_count: u64) -> Self {
        Self {
            connection_count,
            ..self
        }
    }

    const fn with_name(self, name: &'static str) -> Self {
        Self { name, ..self }
    }

    const fn with_config(self, config: ServerConfig) -> Self {
        Self { config, ..self }
    }

    const fn with_target(self, target: Target) -> Self {
        Self { target, ..self }
    }

    const fn with_min_ratio(self, ratio: f64) -> Self {
        self.with_target(Target::MinRateRatio(ratio))
    }
}

pub const GET: Call = Call::new("get", "");
pub const ADD: Call = Call::new("add", "[1]");
const INSERT_NOTE: Call = Call::new(
    "insert",
    r#"["A note of about the length of a line in a chat."]"#,
);
const ECHO: Call = Call::new("echo", r#"["{text}"]"#);

const REPLY_EQUALS_SIZE: Verification = Verification::Reply(|size| size);

const SLOW_DISK: ServerConfig = ServerConfig {
    uses_slow_disk: true,
    ..ServerConfig::DEFAULT
};
const TLS: ServerConfig = ServerConfig {
    uses_tls: true,
    ..ServerConfig::DEFAULT
};
const SIGNED_TOKEN: ServerConfig = ServerConfig {
    uses_signed_token: true,
    ..ServerConfig::DEFAULT
};
const TYPESCRIPT_FRONT_DOOR: ServerConfig = ServerConfig {
    path_prefix: "/door",
    ..ServerConfig::TYPESCRIPT
};

pub const WRITE: Workload = Workload {
    name: "write",
    class: "Probe",
    call: ADD,
    setup_call: ADD,
    setup_call_count: 1,
    verification: Verification::Counters {
        read_call: GET,
        increment: 1,
    },
    size: 1,
    object_count: 1,
    distribution: Distribution::Uniform,
    connection_count: 64,
    config: ServerConfig::DEFAULT,
    target: Target::MinRateRatio(2.0),
};
pub const READ: Workload = Workload {
    name: "read",
    call: GET,
    verification: Verification::Reply(|_| 1),
    ..WRITE
};
pub const WRITE_1000: Workload = WRITE.with_name("write-1000").with_objects(1000);
pub const INSERT: Workload = Workload {
    name: "insert",
    call: INSERT_NOTE,
    setup_call: INSERT_NOTE,
    verification: Verification::Counters {
        read_call: Call::new("notes", ""),
        increment: 1,
    },
    ..WRITE
};
const RELAY: Workload = Workload {
    name: "relay",
    call: Call::new("relay", r#"["{other}"]"#),
    object_count: 1000,
    ..READ
};
/// The base of the workloads that use the class `Work`.
pub const WORK: Workload = Workload {
    class: "Work",
    setup_call: Call::new("add", ""),
    ..WRITE
};
pub const PUT_10KB: Workload = define_write("put-10kb", "put_value", 10_000);
pub const PUT_BATCH: Workload = define_write("put-batch", "put_batch", 100);
const GET_10KB: Workload = define_get("get-10kb", 10_000);
const SQL_SCAN: Workload =
    define_read("sql-scan", "insert_rows", "scan", 10_000).with_connections(8);

/// Measures `method(size)`.
const fn define_write(name: &'static str, method: &'static str, size: u64) -> Workload {
    Workload {
        name,
        call: Call::new(method, "[{size}]"),
        size,
        ..WORK
    }
}

/// Stores data with `setup_method(size)`, and measures `method()`, which must return `size`.
const fn define_read(
    name: &'static str,
    setup_method: &'static str,
    method: &'static str,
    size: u64,
) -> Workload {
    Workload {
        name,
        setup_call: Call::new(setup_method, "[{size}]"),
        call: Call::new(method, ""),
        verification: REPLY_EQUALS_SIZE,
        size,
        ..WORK
    }
}

/// Measures reads of values that have `size` bytes.
const fn define_get(name: &'static str, size: u64) -> Workload {
    define_read(name, "put_values", "get_value", size)
}

/// Measures a `call` whose request or response has `size` bytes.
const fn define_transfer(name: &'static str, call: Call<'static>, size: u64) -> Workload {
    Workload {
        name,
        call,
        verification: REPLY_EQUALS_SIZE,
        size,
        ..WORK
    }
}

/// Measures WebSocket broadcasts in one room.
const fn define_broadcast(name: &'static str, senders_per_room: u64) -> Workload {
    Workload {
        name,
        verification: Verification::Deliveries { senders_per_room },
        ..WRITE
    }
}

/// Measures `workload` with the TypeScript classes.
const fn define_typescript(name: &'static str, workload: Workload) -> Workload {
    workload
        .with_name(name)
        .with_config(ServerConfig::TYPESCRIPT)
}

pub const WORKLOADS: &[Workload] = &[
    READ.with_min_ratio(12.0),
    WRITE.with_min_ratio(20.0),
    WRITE_1000.with_min_ratio(20.0),
    INSERT.with_min_ratio(20.0),
    INSERT
        .with_name("insert-1000")
        .with_objects(1000)
        .with_min_ratio(12.0),
    Workload {
        name: "first-write",
        object_count: 0,
        distribution: Distribution::Sequential,
        target: Target::MinRateRatio(15.0),
        ..WRITE
    },
    RELAY.with_min_ratio(15.0),
    WRITE.with_name("write-alone").with_connections(1),
    WRITE_1000.with_name("write-crowd").with_connections(1000),
    Workload {
        name: "write-skewed",
        distribution: Distribution::Skewed,
        ..WRITE_1000
    },
    WRITE.with_name("write-slow-disk").with_config(SLOW_DISK),
    WRITE_1000
        .with_name("write-1000-slow-disk")
        .with_config(SLOW_DISK),
    READ.with_name("read-tls").with_config(TLS),
    Workload {
        name: "read-signed",
        class: "Work",
        setup_call: WORK.setup_call,
        config: SIGNED_TOKEN,
        ..READ
    },
    define_write("put-10b", "put_value", 10),
    PUT_10KB,
    define_write("put-1mb", "put_value", 1_000_000).with_connections(8),
    define_write("put-10mib", "put_value", 10 << 20)
        .with_connections(2)
        .with_target(Target::DormouseOnly),
    PUT_BATCH,
    define_get("get-10b", 10),
    GET_10KB,
    define_get("get-1mb", 1_000_000).with_connections(8),
    define_get("get-10mib", 10 << 20)
        .with_connections(2)
        .with_target(Target::DormouseOnly),
    define_read("list-10", "put_keys", "list", 10),
    Workload {
        setup_call_count: 100,
        verification: Verification::Reply(|size| 100 * size),
        connection_count: 1,
        ..define_read("list-million", "put_keys", "list", 10_000)
    },
    Workload {
        call: Call::new("read_row", "[{size}]"),
        // The length of the text in each row.
        verification: Verification::Reply(|_| 99),
        ..define_read("sql-point", "insert_rows", "read_row", 100_000)
    },
    SQL_SCAN,
    define_write("sql-bulk", "insert_rows", 1000).with_connections(8),
    Workload {
        call: Call::new("search", "[{size}]"),
        // The number of documents that contain each search term.
        verification: Verification::Reply(|_| 10),
        ..define_read("sql-search", "index", "search", 10_000)
    },
    define_transfer("echo-10kb", ECHO, 10_000),
    define_transfer("echo-1mb", ECHO, 1_000_000).with_connections(4),
    define_transfer("download", Call::new("/{size}", ""), 10_000_000).with_connections(8),
    define_transfer("upload", Call::new("/0", "{text}"), 10_000_000).with_connections(8),
    Workload {
        name: "set-alarm",
        call: Call::new("set_alarm", ""),
        object_count: 1000,
        ..WORK
    },
    Workload {
        name: "send",
        call: Call::new("send_add", r#"["{other}"]"#),
        verification: Verification::Counters {
            read_call: GET,
            increment: 2,
        },
        target: Target::DormouseOnly,
        ..WRITE_1000
    },
    define_broadcast("socket-round-trip", 1)
        .with_objects(64)
        .with_connections(64)
        .with_min_ratio(3.0),
    define_broadcast("socket-room-10", 10).with_connections(10),
    define_broadcast("socket-room", 100)
        .with_connections(100)
        .with_min_ratio(3.0),
    // workerd uses two file descriptors per socket, and 20,000 descriptors is a common limit.
    define_broadcast("socket-room-9900", 1).with_connections(9900),
    define_typescript("ts-read", READ).with_target(Target::ReportOnly),
    define_typescript("ts-write", WRITE),
    define_typescript("ts-write-1000", WRITE_1000),
    define_typescript("ts-insert", INSERT).with_target(Target::ReportOnly),
    define_typescript("ts-relay", RELAY).with_target(Target::ReportOnly),
    Workload {
        name: "ts-write-door",
        config: TYPESCRIPT_FRONT_DOOR,
        target: Target::ReportOnly,
        ..WRITE
    },
    define_typescript("ts-get-10kb", GET_10KB).with_target(Target::ReportOnly),
    define_typescript("ts-sql-scan", SQL_SCAN).with_target(Target::ReportOnly),
];
