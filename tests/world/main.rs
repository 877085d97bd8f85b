//! The whole server and real clients on a simulated network, in virtual time.

mod borders;
mod cheats;
mod congestion;
mod connections;
mod desyncs;
mod drawn_error;
mod film;
mod goods;
mod inputs;
mod interest;
mod interpolation;
mod lag_compensation;
mod mesh;
mod messages;
mod overload;
mod prediction;
mod probe;
mod rates;
mod replication;
mod rig;
mod tolerance;
mod traffic;
mod workloads;
