//! The whole server and real clients on a simulated network, in virtual time.

mod borders;
mod congestion;
mod connections;
mod inputs;
mod interest;
mod lag_compensation;
mod messages;
mod overload;
mod probe;
mod rates;
mod replication;
mod rig;
mod workloads;
