// The client that a game uses.

namespace Tickmesh.Game
{
    /// <summary>
    /// One player's connection. In each frame: set <see cref="Input"/>, call <see cref="Update"/>, poll the notices, and draw.
    /// No call blocks. Use a client from one thread at a time. A failure throws a <see cref="TickmeshException"/>.
    /// </summary>
    public sealed unsafe class GameClient : System.IDisposable
    {
        private readonly System.Diagnostics.Stopwatch clock = System.Diagnostics.Stopwatch.StartNew();
        private readonly Blocks blocks = new Blocks();
        /// <summary>Room for any result but an entity. Its items make it aligned.</summary>
        private readonly long[] buffer = new long[(Layout.InputSize + Layout.NoticeSize + Layout.RoomSize + Layout.WorldSize) / 8 + 1];
        private ViewEntity[] entities = System.Array.Empty<ViewEntity>();
        private nint handle;

        /// <summary>Starts to connect to a shared world, with a connect token in base64.</summary>
        public GameClient(string token) : this(token, DefaultConfig) { }

        /// <summary>The same with other settings. For a room, set <c>Room</c> to 1.</summary>
        public GameClient(string token, ClientConfig config)
        {
            try
            {
                var build = new NativeBuild
                {
                    AbiVersion = Layout.AbiVersion,
                    Name = blocks.Add(Layout.Name),
                    SchemaHash = Layout.SchemaHash,
                    EntitySize = sizeof(ViewEntity),
                    InputSize = Layout.InputSize,
                    MessageSize = Layout.MessageSize,
                    NoticeSize = Layout.NoticeSize,
                };
                nint client, size = System.Text.Encoding.UTF8.GetByteCount(token ?? "");
                config.OwnTransport = 0;
                _ = DefaultConfig;
                Native.Check(Native.Connect(&build, blocks.Add(token), size, &config, sizeof(ClientConfig), &client));
                handle = client;
            }
            finally
            {
                blocks.Free();
            }
        }

        /// <summary>The default settings. This is the first call into the library.</summary>
        public static ClientConfig DefaultConfig
        {
            get
            {
                try
                {
                    ClientConfig config;
                    Native.Check(Native.DefaultConfig(&config, sizeof(ClientConfig)));
                    return config;
                }
                catch (System.TypeLoadException error)
                {
                    var kind = error is System.DllNotFoundException ? CallError.System : CallError.WrongHeader;
                    throw new TickmeshException(kind, $"{Layout.Library} is missing, or is not the client of {Layout.Name}: {error.Message}", error);
                }
            }
        }

        /// <summary>How far the client has come. Anything past <c>Playing</c> is final.</summary>
        public ClientStatus Status
        {
            get
            {
                ClientStatus status;
                Native.Check(Native.GetStatus(Handle, &status, null));
                return status;
            }
        }

        /// <summary>The same in words for the player, with the cause.</summary>
        public string StatusText
        {
            get
            {
                ClientStatus status;
                byte* text;
                Native.Check(Native.GetStatus(Handle, &status, &text));
                return Native.Decode(text);
            }
        }

        /// <summary>The input for every tick from now on. At first it is the game's default, which presses no key.</summary>
        public GameInput Input
        {
            get
            {
                fixed (long* at = buffer)
                {
                    Native.Check(Native.GetInput(Handle, at));
                    return Layout.GetInput((byte*)at);
                }
            }
            set
            {
                fixed (long* at = buffer)
                {
                    Layout.PutInput((byte*)at, value, blocks);
                    Native.Check(Native.SetInput(Handle, at));
                }
            }
        }

        /// <summary>Measurements and totals.</summary>
        public ClientStats Stats
        {
            get
            {
                ClientStats stats;
                Native.Check(Native.GetStats(Handle, &stats, sizeof(ClientStats)));
                return stats;
            }
        }

        /// <summary>The moment at which other entities are drawn. Show an event when this reaches its tick.</summary>
        public double ViewTick
        {
            get
            {
                fixed (long* at = buffer)
                {
                    return Native.Check(Native.GetWorld(Handle, at, Layout.WorldSize)) ? *(double*)((byte*)at + Layout.ViewTickOffset) : 0;
                }
            }
        }

        private nint Handle => handle != 0 ? handle : throw new System.ObjectDisposedException(nameof(GameClient));

        /// <summary>
        /// One frame's work. Returns how many ticks took the input: keep a short key press in it until that is not 0.
        /// Once the session is over, it throws with <c>NotPlaying</c> and the cause. The last notices can still be polled.
        /// </summary>
        public int Update()
        {
            int taken;
            Native.Check(Native.Update(Handle, clock.Elapsed.TotalSeconds, &taken));
            return Status <= ClientStatus.Playing ? taken : throw new TickmeshException(CallError.NotPlaying, StatusText);
        }

        /// <summary>Call it before work that holds the frame up. A thread keeps the client connected until the next call.</summary>
        public void KeepAlive() => Native.Check(Native.KeepAlive(Handle, clock.Elapsed.TotalSeconds));

        /// <summary>The avatar to draw: predicted, between ticks, with corrections smoothed.</summary>
        public bool TryGetAvatar(out ViewEntity avatar)
        {
            avatar = default;
            fixed (ViewEntity* at = &avatar)
            {
                return Native.Check(Native.GetAvatar(Handle, at));
            }
        }

        /// <summary>The avatar exactly after the newest input.</summary>
        public bool TryGetPredicted(out ViewEntity avatar)
        {
            avatar = default;
            fixed (ViewEntity* at = &avatar)
            {
                return Native.Check(Native.GetPredicted(Handle, at));
            }
        }

        /// <summary>The other entities to draw, in no order. The next call overwrites them.</summary>
        public System.ReadOnlySpan<ViewEntity> GetEntities()
        {
            void* first;
            nint count;
            Native.Check(Native.GetEntities(Handle, &first, &count));
            if (count > entities.Length)
            {
                entities = new ViewEntity[2 * count];
            }
            // The copy keeps a span that outlives the next call, or the client, from reading freed memory.
            new System.ReadOnlySpan<ViewEntity>(first, (int)count).CopyTo(entities);
            return new System.ReadOnlySpan<ViewEntity>(entities, 0, (int)count);
        }

        /// <summary>The next message or event of a shared world. Poll until there is none, in every frame.</summary>
        public bool PollNotice(out GameNotice notice)
        {
            fixed (long* at = buffer)
            {
                bool hasOne = Native.Check(Native.PollNotice(Handle, at));
                notice = hasOne ? Layout.GetNotice((byte*)at) : default;
                return hasOne;
            }
        }

        /// <summary>The same for a room.</summary>
        public bool PollRoomNotice(out RoomNotice notice)
        {
            fixed (long* at = buffer)
            {
                bool hasOne = Native.Check(Native.PollRoomNotice(Handle, at));
                notice = hasOne ? Layout.GetRoom((byte*)at) : default;
                return hasOne;
            }
        }

        /// <summary>The server's world, once the server has described it. This makes a string.</summary>
        public bool TryGetWorld(out WorldInfo world)
        {
            fixed (long* at = buffer)
            {
                bool hasOne = Native.Check(Native.GetWorld(Handle, at, Layout.WorldSize));
                world = hasOne ? Layout.GetWorld((byte*)at) : default;
                return hasOne;
            }
        }

        /// <summary>Queues a message for the game.</summary>
        public void Send(GameMessage message, MessageDelivery delivery = MessageDelivery.Reliable)
        {
            try
            {
                byte* at = blocks.Add(Layout.MessageSize);
                Layout.PutMessage(at, message, blocks);
                Native.Check(Native.Send(Handle, at, (int)delivery));
            }
            finally
            {
                blocks.Free();
            }
        }

        /// <summary>Asks for other rates. <see cref="Stats"/> shows what is granted.</summary>
        public void SetRates(uint bytesPerS, uint updateHz, uint commandHz) =>
            Native.Check(Native.SetRates(Handle, bytesPerS, updateHz, commandHz));

        /// <summary>Narrows what the server sends.</summary>
        public void SetInterest(ClientInterest interest) => Native.Check(Native.SetInterest(Handle, &interest, sizeof(ClientInterest)));

        /// <summary>Leaves the server, and frees the client. There is no finalizer, since one could run during a call.</summary>
        public void Dispose()
        {
            nint client = System.Threading.Interlocked.Exchange(ref handle, System.IntPtr.Zero);
            if (client != 0)
            {
                Native.Check(Native.Destroy(client));
            }
        }
    }
}
