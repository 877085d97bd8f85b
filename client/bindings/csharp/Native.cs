// The game's C library, and what it takes to pass text and arrays to it.

using System.Runtime.InteropServices;

namespace Tickmesh.Game
{
    /// <summary>A call has failed, or the session is over. The message names the cause.</summary>
    public sealed class TickmeshException : System.Exception
    {
        internal TickmeshException(CallError error, string message, System.Exception cause = null) : base(message, cause)
        {
            Error = error;
        }

        /// <summary>The kind of failure. If it is <c>NotPlaying</c>, the client's status says more.</summary>
        public CallError Error { get; }
    }

    /// <summary>Unmanaged memory for one call's arguments.</summary>
    internal sealed unsafe class Blocks
    {
        private readonly System.Collections.Generic.List<System.IntPtr> blocks = new System.Collections.Generic.List<System.IntPtr>();

        internal byte* Add(int size)
        {
            blocks.Add(Marshal.AllocHGlobal(size + 1));
            return (byte*)blocks[blocks.Count - 1];
        }

        internal byte* Add(string text)
        {
            int size = System.Text.Encoding.UTF8.GetByteCount(text ?? "") + 1;
            return Native.Encode(text, Add(size), size);
        }

        internal void Free()
        {
            foreach (System.IntPtr block in blocks)
            {
                Marshal.FreeHGlobal(block);
            }
            blocks.Clear();
        }
    }

    /// <summary>What these bindings were generated for. The library refuses any other build of the game.</summary>
    [StructLayout(LayoutKind.Sequential)]
    internal unsafe struct NativeBuild
    {
        internal uint AbiVersion;
        internal byte* Name;
        internal ulong SchemaHash;
        internal int EntitySize, InputSize, MessageSize, NoticeSize;
    }

    /// <summary>Every argument is a number or a pointer, so nothing is marshalled, and IL2CPP needs no reflection.</summary>
    internal static unsafe class Native
    {
        private const string Library = Layout.Library;
        private const CallingConvention Cdecl = CallingConvention.Cdecl;

        [DllImport(Library, EntryPoint = "game_last_error", CallingConvention = Cdecl)]
        private static extern byte* LastError();
        [DllImport(Library, EntryPoint = "game_default_config_sized", CallingConvention = Cdecl)]
        internal static extern int DefaultConfig(void* config, nint size);
        [DllImport(Library, EntryPoint = "game_connect_sized", CallingConvention = Cdecl)]
        internal static extern int Connect(void* build, void* token, nint tokenSize, void* config, nint configSize, nint* client);
        [DllImport(Library, EntryPoint = "game_destroy", CallingConvention = Cdecl)]
        internal static extern int Destroy(nint client);
        [DllImport(Library, EntryPoint = "game_update", CallingConvention = Cdecl)]
        internal static extern int Update(nint client, double now, int* inputsTaken);
        [DllImport(Library, EntryPoint = "game_keep_alive", CallingConvention = Cdecl)]
        internal static extern int KeepAlive(nint client, double now);
        [DllImport(Library, EntryPoint = "game_set_input", CallingConvention = Cdecl)]
        internal static extern int SetInput(nint client, void* input);
        [DllImport(Library, EntryPoint = "game_get_input", CallingConvention = Cdecl)]
        internal static extern int GetInput(nint client, void* input);
        [DllImport(Library, EntryPoint = "game_send", CallingConvention = Cdecl)]
        internal static extern int Send(nint client, void* message, int delivery);
        [DllImport(Library, EntryPoint = "game_set_rates", CallingConvention = Cdecl)]
        internal static extern int SetRates(nint client, uint bytesPerS, uint updateHz, uint commandHz);
        [DllImport(Library, EntryPoint = "game_set_interest_sized", CallingConvention = Cdecl)]
        internal static extern int SetInterest(nint client, void* interest, nint size);
        [DllImport(Library, EntryPoint = "game_get_status", CallingConvention = Cdecl)]
        internal static extern int GetStatus(nint client, void* status, byte** text);
        [DllImport(Library, EntryPoint = "game_get_avatar", CallingConvention = Cdecl)]
        internal static extern int GetAvatar(nint client, void* avatar);
        [DllImport(Library, EntryPoint = "game_get_predicted", CallingConvention = Cdecl)]
        internal static extern int GetPredicted(nint client, void* avatar);
        [DllImport(Library, EntryPoint = "game_get_entities", CallingConvention = Cdecl)]
        internal static extern int GetEntities(nint client, void** entities, nint* count);
        [DllImport(Library, EntryPoint = "game_poll_notice", CallingConvention = Cdecl)]
        internal static extern int PollNotice(nint client, void* notice);
        [DllImport(Library, EntryPoint = "game_poll_room_notice", CallingConvention = Cdecl)]
        internal static extern int PollRoomNotice(nint client, void* notice);
        [DllImport(Library, EntryPoint = "game_get_world_sized", CallingConvention = Cdecl)]
        internal static extern int GetWorld(nint client, void* world, nint size);
        [DllImport(Library, EntryPoint = "game_get_stats_sized", CallingConvention = Cdecl)]
        internal static extern int GetStats(nint client, void* stats, nint size);

        /// <summary>Throws for a failure. Returns false if the call had nothing to give.</summary>
        internal static bool Check(int result) =>
            result >= 0 ? result == 0 : throw new TickmeshException((CallError)result, Decode(LastError()));

        internal static string Decode(byte* text) => Marshal.PtrToStringUTF8((System.IntPtr)text);

        /// <summary>Writes a text and its final zero into <paramref name="size"/> bytes.</summary>
        internal static byte* Encode(string text, byte* at, int size)
        {
            text ??= "";
            int length = System.Text.Encoding.UTF8.GetByteCount(text);
            if (length >= size || text.Contains('\0'))
            {
                throw new TickmeshException(CallError.BadArgument, $"the text has a zero character, or {length} bytes where {size - 1} fit");
            }
            at[System.Text.Encoding.UTF8.GetBytes(text, new System.Span<byte>(at, size))] = 0;
            return at;
        }

        internal static bool IsSame(byte* one, byte* other, int size) =>
            System.MemoryExtensions.SequenceEqual(new System.ReadOnlySpan<byte>(one, size), new System.ReadOnlySpan<byte>(other, size));

        internal static int Index(int index, int count) =>
            (uint)index < count ? index : throw new System.ArgumentOutOfRangeException(nameof(index), $"{index} is not under {count}");

        internal static int Count(int count, int least, int most) => count >= least && count <= most
            ? count
            : throw new TickmeshException(CallError.BadArgument, $"an array has {count} items, not from {least} to {most}");

        internal static T[] NewArray<T>(int count) => count == 0 ? System.Array.Empty<T>() : new T[count];
    }
}
