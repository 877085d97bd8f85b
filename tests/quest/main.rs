//! `quest`, played through the documented test kit.

mod combat;
mod commands;
mod keys;
mod manual;
mod players;
mod posts;
mod profile;
mod riding;
mod rig;
mod storage;
mod views;
