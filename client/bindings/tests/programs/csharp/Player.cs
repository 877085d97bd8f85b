// The C# binding's test program. scripts/platforms/lib.sh says what each mode does.

using System;
using System.Diagnostics;
using System.Text.Json;
using System.Threading;
using Tickmesh.Zoo2;

object report = args[0] switch
{
    "world" => World(args[1]),
    "mesh" => Mesh(args[1]),
    "room" => Room(args[1]),
    "refused" => new { error = Failure(() => Play(new GameClient(args[1]), () => false)) },
    "misuse" => Misuse(args[1]),
    _ => throw new ArgumentException($"there is no mode {args[0]}"),
};
Console.WriteLine(JsonSerializer.Serialize(report));

// Makes frames until one is the last.
static void Play(GameClient client, Func<bool> isDone)
{
    long start = Stopwatch.GetTimestamp();
    while (Stopwatch.GetElapsedTime(start).TotalSeconds < 80)
    {
        client.Update();
        if (isDone())
        {
            return;
        }
        Thread.Sleep(4);
    }
    throw new TimeoutException(client.StatusText);
}

static string Failure(Action action)
{
    try
    {
        action();
        return "none";
    }
    catch (Exception error) when (error is TickmeshException or ArgumentException or ObjectDisposedException)
    {
        return $"{(error as TickmeshException)?.Error.ToString() ?? error.GetType().Name}: {error.Message}";
    }
}

static Bundle MakeBundle()
{
    var bundle = new Bundle
    {
        Wide = -9007199254740993,
        Group = 7,
        Yaw = Math.PI / 2,
        Place = new Vec3 { X = 1.25, Y = -2.5, Z = 10 },
        Tags = ["a", "é"],
        Notes = ["", "<b>ü</b>"],
        Last = true,
    };
    (bundle.Bytes[0], bundle.Bytes[1]) = (-128, 127);
    bundle.Grid[0] = new() { [0] = 1, [1] = 2, [2] = 3 };
    bundle.Grid[1] = new() { [0] = 4, [1] = 5, [2] = 65535 };
    bundle.Feeds.Add(Feed.Hay(9));
    bundle.Feeds.Add(default);
    bundle.Feeds.Add(Feed.Default("abc"));
    return bundle;
}

static bool IsWhatWasSent(Bundle it) =>
    it is { Wide: -9007199254740993, Group: 7, Place: { X: 1.25, Y: -2.5, Z: 10 }, Notes: ["", "<b>ü</b>"], Last: true }
    && (it.Bytes[0], it.Grid[1][2], it.Tags[1].ToString(), it.Feeds.Count) == (-128, 65535, "é", 3)
    && Math.Abs(it.Yaw - (Math.PI / 2)) < 1e-9 && !it.Feeds[1].HasValue
    && it.Feeds[2].Value.IsDefault(out var feed) && feed.Type.ToString() == "abc";

static object World(string token)
{
    using var client = new GameClient(token);
    var (moved, others, events, isEchoed, read, frames) = (0.0, 0, 0, false, "", 0);
    Text8 roar = "roar";
    bool Frame()
    {
        client.Input = new Input { Speed = 1 };
        moved = client.TryGetAvatar(out var avatar) ? avatar.State.Position.X - 10 : 0;
        others = Math.Max(others, client.GetEntities().Length);
        while (client.PollNotice(out var notice))
        {
            events += notice.IsEvent(out var happened) && happened.What.Equals(roar) ? 1 : 0;
            if (notice.IsMessage(out var message))
            {
                isEchoed |= message.IsBundle(out var bundle) && IsWhatWasSent(bundle);
                read = message.IsRead(out var text) ? text : read;
            }
        }
        return moved >= 1 && others > 0 && client.ViewTick > 0 && client.Stats.Snapshots > 0;
    }
    Play(client, Frame);

    Func<bool> steady = () => Frame() && ++frames == 200;
    long before = GC.GetAllocatedBytesForCurrentThread();
    Play(client, steady);
    long garbage = GC.GetAllocatedBytesForCurrentThread() - before;

    client.Send(Message.Bundle(MakeBundle()));
    Play(client, () => Frame() && isEchoed && read != "");
    var stats = client.Stats;
    return new { garbage, moved, others, events, mispredictions = stats.Mispredictions, mismatches = stats.StateMismatches, read };
}

static object Mesh(string token)
{
    using var client = new GameClient(token);
    Play(client, () => client.Status == ClientStatus.Playing);
    Console.WriteLine("playing");
    Play(client, () => client.Stats.Crossings > 0);
    Console.WriteLine("crossed");
    Play(client, () => client.Stats.Returns > 0 && client.Status == ClientStatus.Playing);
    client.Send(Message.Read("back"));
    Play(client, () => client.PollNotice(out var notice) && notice.Kind == GameNoticeKind.Message);
    var stats = client.Stats;
    return new { crossings = stats.Crossings, returns = stats.Returns, mismatches = stats.StateMismatches };
}

static object Room(string token)
{
    using var client = new GameClient(token, GameClient.DefaultConfig with { Room = 1 });
    var (hash, messages, events, others) = ("", 0, 0, 0);
    Play(client, () =>
    {
        client.Input = new Input { Speed = Environment.TickCount64 / 100 % 2 == 0 ? 1 : -1 };
        others = Math.Max(others, client.GetEntities().Length);
        while (client.PollRoomNotice(out var notice))
        {
            messages += notice.IsMessage(out var message) && message.What.Kind == MessageKind.Tick ? 1 : 0;
            events += notice.Kind == RoomNoticeKind.Event ? 1 : 0;
            hash = notice.IsConfirmed(out var it) && it.Tick == 240 ? $"{it.Hash:x16}" : hash;
        }
        return hash != "";
    });
    return new { hash, messages, events, others, rollbacks = client.Stats.Rollbacks };
}

static object Misuse(string token)
{
    var client = new GameClient(token);
    Play(client, () => client.Status == ClientStatus.Playing);
    var bundle = MakeBundle();
    string full = Failure(() => bundle.Feeds.Add(default));
    string text = Failure(() => bundle.Tags[0] = "too long");
    bundle.Feeds[0] = Feed.Hay(10);
    string range = Failure(() => client.Send(Message.Bundle(bundle)));
    client.Input = new Input { Panic = true };
    string panic = Failure(() => Play(client, () => false));
    client.Dispose();
    client.Dispose();
    return new { full, text, range, panic, disposed = Failure(() => client.Update()) };
}
