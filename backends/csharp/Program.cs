// Prints a connect token in base64.

using System;
using System.IO;
using System.Linq;
using System.Net;
using System.Text;

static class Program
{
    static IPEndPoint ParseServer(string text)
    {
        int colon = text.LastIndexOf(':');
        if (colon < 0) throw new FormatException($"{text} is not IP:PORT");
        return new IPEndPoint(IPAddress.Parse(text.Substring(0, colon)), ushort.Parse(text.Substring(colon + 1)));
    }

    static byte[] ReadKey(string path)
    {
        string hex = File.ReadAllText(path).Trim().Split()[0];
        if (hex.Length != 64) throw new FormatException("a key has 64 hex digits");
        return Enumerable.Range(0, 32).Select(at => Convert.ToByte(hex.Substring(2 * at, 2), 16)).ToArray();
    }

    static int Main(string[] args)
    {
        if (args.Length < 4)
        {
            Console.Error.WriteLine("usage: IssueToken KEY_FILE CLIENT_ID NAME IP:PORT...");
            return 1;
        }
        IPEndPoint[] servers = args.Skip(3).Select(ParseServer).ToArray();
        byte[] userData = Encoding.UTF8.GetBytes(args[2]);
        byte[] token = ConnectToken.Issue(ReadKey(args[0]), ulong.Parse(args[1]), servers, userData);
        Console.WriteLine(Convert.ToBase64String(token));
        return 0;
    }
}
