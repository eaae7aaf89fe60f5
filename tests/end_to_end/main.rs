//! Real guests, through the real binary or, to control clocks and commits, the host as a library.

mod harness;

mod access;
mod alarms;
mod backups;
mod bad_disks;
mod bad_guests;
mod bad_input;
mod browser;
mod building;
mod calls;
mod classes;
mod clients;
mod command_line;
mod deploys;
mod developing;
mod durability;
mod examples;
mod faults;
mod fetch;
mod gates;
mod hibernation;
mod http;
mod idempotency;
mod keys;
mod object_files;
mod outbound;
mod overload;
mod power_loss;
mod repairs;
mod schedules;
mod sends;
mod sockets;
mod sql;
mod sql_limits;
mod watching;
