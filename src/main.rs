//! The `tickmesh` command, with the bundled games.

use std::process::ExitCode;

use tickmesh::Games;
use tickmesh_arena::Arena;
use tickmesh_army::Army;
use tickmesh_duel::Duel;
use tickmesh_market::Market;
use tickmesh_quest::Quest;

#[global_allocator]
static ALLOCATOR: tickmesh::Allocator = tickmesh::Allocator;

fn main() -> ExitCode {
    Games::new()
        .with::<Arena>()
        .with::<Market>()
        .with::<Army>()
        .with::<Duel>()
        .with::<Quest>()
        .run(std::env::args_os())
}
