//! The first frame: which game, and how its world began.

use tickmesh_sim::engine::{Genesis, WorldKey, schema_hash, schema_text};
use tickmesh_sim::schema::{BitBuffer, from_bytes};
use tickmesh_sim::{Data, Game, Setup, Tick};

use crate::fields::{Fields, put_run};
use crate::{Error, FORMAT_VERSION};

/// What a recording says of itself. Its texts come from the file, so escape them before showing them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Header {
    /// The game's [`NAME`](Game::NAME).
    pub game: String,
    /// The game's [`schema_hash`].
    pub schema_hash: u64,
    /// The game's [`schema_text`].
    pub schema_text: String,
    /// The start of the world.
    pub genesis: Genesis,
    /// The version of the program that wrote it.
    pub writer_version: String,
    /// The version of the file's format.
    pub format_version: u32,
}

impl Header {
    pub(crate) fn new<G: Game>(genesis: &Genesis, writer_version: &str) -> Self {
        Self {
            game: G::NAME.to_owned(),
            schema_hash: schema_hash::<G>(),
            schema_text: schema_text::<G>(),
            genesis: genesis.clone(),
            writer_version: writer_version.to_owned(),
            format_version: FORMAT_VERSION,
        }
    }

    /// Checks that `G`, as built, can read this recording's commands and checkpoints.
    ///
    /// # Errors
    /// [`Error::OtherGame`] or [`Error::OtherSchema`].
    pub fn check<G: Game>(&self) -> Result<(), Error> {
        if self.game != G::NAME {
            return Err(Error::OtherGame { recorded: self.game.clone(), expected: G::NAME });
        }
        let ours = schema_text::<G>();
        if ours == self.schema_text {
            return Ok(());
        }
        let same = ours.split('\n').zip(self.schema_text.split('\n')).take_while(|(a, b)| a == b).count();
        let quote = |text: &str| {
            text.split('\n').nth(same).map_or_else(|| "missing".to_owned(), |line| format!("{line:?}"))
        };
        Err(Error::OtherSchema { line: same + 1, recorded: quote(&self.schema_text), expected: quote(&ours) })
    }

    /// Field by field, not by `Data`, so that a change to [`Genesis`] cannot change the format unnoticed.
    pub(crate) fn encode(&self) -> Vec<u8> {
        let Genesis {
            setup: Setup { workload, players, tick_hz, settings, content },
            seed,
            key,
            tick: _,
            max_rewind_ms,
        } = &self.genesis;
        let mut out = Vec::new();
        for text in [&self.game, &self.writer_version, &self.schema_text, workload] {
            put_run(&mut out, [text.as_bytes()]);
        }
        out.extend(self.schema_hash.to_le_bytes());
        out.extend(seed.to_le_bytes());
        out.extend(players.to_le_bytes());
        out.extend(tick_hz.to_le_bytes());
        out.extend(max_rewind_ms.to_le_bytes());
        out.extend(FORMAT_VERSION.to_le_bytes());
        put_run(&mut out, key.map(WorldKey::to_bytes).as_ref().map(|bytes| &bytes[..]));
        if !(settings.is_empty() && content.is_empty()) {
            let mut packed = BitBuffer::default();
            settings.pack(&mut packed);
            put_run(&mut out, [packed.bytes()]);
            packed.clear();
            content.pack(&mut packed);
            put_run(&mut out, [packed.bytes()]);
        }
        out
    }

    /// Reads a body. The genesis tick is in the frame's head.
    pub(crate) fn decode(tick: Tick, body: &[u8]) -> Option<Self> {
        let mut fields = Fields(body);
        let (game, writer_version) = (fields.text()?, fields.text()?);
        let (schema_text, workload) = (fields.text()?, fields.text()?);
        let (schema_hash, seed) = (fields.u64()?, fields.u64()?);
        let setup = Setup::new(&workload, fields.u32()?, fields.u16()?);
        let mut genesis = Genesis { setup, seed, key: None, tick, max_rewind_ms: fields.u16()? };
        // A header of version 1 ends here.
        let mut format_version = 1;
        if !fields.0.is_empty() {
            format_version = fields.u32().filter(|version| (2..=FORMAT_VERSION).contains(version))?;
            genesis.key = match fields.run()? {
                [] => None,
                bytes => Some(WorldKey::from_bytes(bytes.try_into().ok()?)),
            };
        }
        // A game without settings and content has neither run.
        if !fields.0.is_empty() {
            genesis.setup.settings = from_bytes(fields.run()?).ok()?;
            genesis.setup.content = from_bytes(fields.run()?).ok()?;
        }
        let sound = fields.0.is_empty() && tick <= Genesis::MAX_TICK;
        sound.then_some(Self { game, schema_hash, schema_text, genesis, writer_version, format_version })
    }
}
