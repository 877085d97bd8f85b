//! Why a datagram was dropped.

macro_rules! rejects {
    ($($(#[$doc:meta])* $variant:ident = $name:literal,)*) => {
        /// Why a datagram was dropped. A rejected datagram gets no reply.
        ///
        /// The values are dense from zero, so counters can be a `[u64; Reject::COUNT]`.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, thiserror::Error)]
        pub enum Reject {
            $($(#[$doc])* #[error($name)] $variant,)*
        }

        impl Reject {
            /// How many reasons there are.
            pub const COUNT: usize = [$($name),*].len();

            /// Every reason, in the order of [`Reject::index`].
            pub const ALL: [Reject; Self::COUNT] = [$(Self::$variant),*];

            /// A stable snake_case name, for metrics and logs.
            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }
        }
    };
}

rejects! {
    /// Too short or too long for its type.
    Size = "size",
    /// An unknown packet type, or an impossible sequence width.
    Prefix = "prefix",
    /// A packet type that this end does not take, or not at this stage.
    Unexpected = "unexpected",
    /// Not from the peer's address.
    WrongAddress = "wrong_address",
    /// Its sequence was seen before, or lies behind the replay window.
    Replayed = "replayed",
    /// Its authentication tag is wrong.
    Forged = "forged",
    /// Authentic, but its contents break the format.
    Malformed = "malformed",
    /// A request in another version of netcode.
    Version = "version",
    /// A request with another protocol id.
    ProtocolId = "protocol_id",
    /// The connect token has expired.
    TokenExpired = "token_expired",
    /// The connect token was issued before the server's record of spent tokens began.
    TokenBeforeStart = "token_before_start",
    /// The connect token was sealed with another key, or altered.
    TokenUnreadable = "token_unreadable",
    /// The connect token does not list this server.
    TokenForOtherServer = "token_for_other_server",
    /// The connect token was first presented from another address.
    TokenFromOtherAddress = "token_from_other_address",
    /// The connect token was used, abandoned, or left pending past its timeout.
    TokenSpent = "token_spent",
    /// The connect token is pending under another client salt.
    SaltChanged = "salt_changed",
    /// A client is connected from this address, and takeover is off.
    AddressConnected = "address_connected",
    /// This client id is connected, and the token cannot take its session over.
    ClientConnected = "client_connected",
    /// The token history has no room.
    HistoryFull = "history_full",
    /// Too many handshakes are pending.
    PendingFull = "pending_full",
    /// No handshake is pending for this address.
    NoHandshake = "no_handshake",
    /// The answer is not to the challenge that this address was given.
    WrongChallenge = "wrong_challenge",
    /// A rebind request came too soon after the last challenge.
    RebindTooSoon = "rebind_too_soon",
    /// It acknowledges a packet, or reliable bytes, that were never sent.
    AckOfUnsent = "ack_of_unsent",
    /// It carries reliable bytes beyond the credit given, or in too many scattered pieces.
    FlowControl = "flow_control",
}

impl Reject {
    /// This reason's position in [`Reject::ALL`].
    pub const fn index(self) -> usize {
        self as usize
    }
}
