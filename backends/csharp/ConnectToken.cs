// Issues a tickmesh connect token. docs/tokens.md has the layout.

using System;
using System.Collections.Generic;
using System.IO;
using System.Net;
using System.Runtime.InteropServices;
using System.Security.Cryptography;
using System.Text;

public static class ConnectToken
{
    const int UserDataBytes = 256;
    static readonly byte[] Version = Encoding.ASCII.GetBytes("NETCODE 1.03\0");

    /// <summary>Returns the 2,048 bytes that let one client join one of the servers.</summary>
    public static byte[] Issue(
        byte[] key, ulong clientId, IReadOnlyList<IPEndPoint> servers, byte[] userData,
        ulong protocolId = 1, uint expiresInSeconds = 300, int timeoutSeconds = 10)
    {
        if (key.Length != 32) throw new ArgumentException("a key has 32 bytes");
        if (servers.Count < 1 || servers.Count > 32) throw new ArgumentException("a token lists 1 to 32 servers");
        if (userData.Length > UserDataBytes)
            throw new ArgumentException($"the user data has {userData.Length} bytes; the limit is 256");

        long nowMs = DateTimeOffset.UtcNow.ToUnixTimeMilliseconds();
        long created = nowMs / 1000;
        long expires = created + expiresInSeconds;
        byte[] nonce = Encode(writer =>
        {
            writer.Write(Encoding.ASCII.GetBytes("tmi1"));
            writer.Write(nowMs);
            writer.Write(RandomBytes(12));
        });
        byte[] shared = Encode(writer =>
        {
            writer.Write(timeoutSeconds);
            writer.Write(servers.Count);
            foreach (IPEndPoint server in servers) WriteAddress(writer, server);
            writer.Write(RandomBytes(64)); // One session key for each direction.
        });
        byte[] plain = Encode(writer =>
        {
            writer.Write(clientId);
            writer.Write(shared);
            writer.Write(userData);
            writer.BaseStream.SetLength(1008);
        });
        byte[] associated = Encode(writer =>
        {
            writer.Write(Version);
            writer.Write(protocolId);
            writer.Write(expires);
        });
        return Encode(writer =>
        {
            writer.Write(Version);
            writer.Write(protocolId);
            writer.Write(created);
            writer.Write(expires);
            writer.Write(nonce);
            writer.Write(Seal(key, nonce, associated, plain));
            writer.Write(shared);
            writer.BaseStream.SetLength(2048);
        });
    }

    static void WriteAddress(BinaryWriter writer, IPEndPoint server)
    {
        byte[] ip = server.Address.GetAddressBytes();
        if (ip.Length == 4)
        {
            writer.Write((byte)1);
            writer.Write(ip);
        }
        else
        {
            writer.Write((byte)2);
            // Each group is little-endian, unlike in network order.
            for (int at = 0; at < 16; at += 2) writer.Write((ushort)(ip[at] << 8 | ip[at + 1]));
        }
        writer.Write((ushort)server.Port);
    }

    // BinaryWriter is little-endian on every platform, and MemoryStream.SetLength pads with zeros.
    static byte[] Encode(Action<BinaryWriter> write)
    {
        var stream = new MemoryStream();
        using (var writer = new BinaryWriter(stream)) write(writer);
        return stream.ToArray();
    }

    static byte[] RandomBytes(int count)
    {
        var bytes = new byte[count];
        using (var random = RandomNumberGenerator.Create()) random.GetBytes(bytes);
        return bytes;
    }

    // .NET's own ChaCha20Poly1305 takes no 24-byte nonce, so libsodium seals the token.
    static byte[] Seal(byte[] key, byte[] nonce, byte[] associated, byte[] plain)
    {
        var output = new byte[plain.Length + 16];
        if (sodium_init() < 0 || crypto_aead_xchacha20poly1305_ietf_encrypt(
                output, IntPtr.Zero, plain, (ulong)plain.Length,
                associated, (ulong)associated.Length, IntPtr.Zero, nonce, key) != 0)
            throw new CryptographicException("libsodium could not seal the token");
        return output;
    }

    [DllImport("libsodium", CallingConvention = CallingConvention.Cdecl)]
    static extern int sodium_init();

    [DllImport("libsodium", CallingConvention = CallingConvention.Cdecl)]
    static extern int crypto_aead_xchacha20poly1305_ietf_encrypt(
        [Out] byte[] output, IntPtr outputLength, byte[] plain, ulong plainLength,
        byte[] associated, ulong associatedLength, IntPtr secretNonce, byte[] nonce, byte[] key);
}
