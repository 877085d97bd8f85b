//! Putting the header together.

use tickmesh_sim::Game;
use tickmesh_sim::engine::schema_hash;

use crate::ABI_VERSION;
use crate::error::Code;
use crate::records::{Address, Build, Config, Datagram, Delivery, Interest, Shape, Stats, Status, World};
use crate::values::Layouts;

/// The C header for what [`export!`](crate::export) makes of the same `prefix` and game. It suits every target.
///
/// # Errors
/// A sentence, if the prefix is not a lower-case C name, two of the game's types have one name, or one
/// implements `Data` by hand without `Data::reflect`.
pub fn header<G: Game>(prefix: &str) -> Result<String, String> {
    let is_allowed = |letter: char| letter.is_ascii_lowercase() || letter.is_ascii_digit() || letter == '_';
    if !prefix.starts_with(|letter: char| letter.is_ascii_lowercase()) || !prefix.chars().all(is_allowed) {
        return Err(format!(
            "the prefix {prefix:?} must be a lower-case letter, and then only such, digits and _"
        ));
    }
    let name: String = (G::NAME.bytes())
        .map(|byte| if is_allowed(byte.into()) { char::from(byte).into() } else { format!("\\{byte:03o}") })
        .collect();
    let constants = format!(
        "#define GAME_ABI_VERSION {ABI_VERSION}\n#define GAME_SCHEMA_HASH UINT64_C({:#018x})\n#define GAME_NAME ",
        schema_hash::<G>()
    );
    let records = [
        Code::definition(),
        Status::definition(),
        Delivery::definition(),
        Shape::definition(),
        Build::definition(),
        Config::definition(),
        Interest::definition(),
        World::definition(),
        Stats::definition(),
        Address::definition(),
        Datagram::definition(),
    ];
    // The game's own text is left as it is, whatever words it has.
    let prefixed = |text: &str| {
        text.replace("game_", &format!("{prefix}_")).replace("GAME_", &format!("{}_", prefix.to_uppercase()))
    };
    let parts = [
        prefixed(include_str!("opening.h.in")),
        prefixed(&constants),
        format!("\"{name}\"\n\n"),
        Layouts::new::<G>(prefix)?.definitions,
        prefixed(&records.concat()),
        prefixed(include_str!("functions.h.in")),
    ];
    Ok(parts.concat())
}
