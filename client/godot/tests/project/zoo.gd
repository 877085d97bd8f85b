extends "test.gd"
## The program that scripts/platforms/lib.sh describes.

const BUNDLE := {
	"small": {},
	"bytes": [-128, 127],
	"wide": -9007199254740993,
	"group": 7,
	"yaw": PI / 2,
	"place": Vector3(1.25, 10, 2.5),
	"grid": [[1, 2, 3], [4, 5, 65535]],
	"none": [],
	"feeds": [{"Hay": 9}, null, {"Default": {"type": "abc"}}],
	"tags": ["a", "é"],
	"notes": ["", "<b>ü</b>"],
	"last": true,
}


func new_client() -> TickmeshClient:
	var client := TickmeshClient.new()
	client.config = TickmeshConfig.new()
	client.config.audit = true
	root.add_child(client)
	return client


func is_playing(client: TickmeshClient) -> bool:
	return client.get_status() == TickmeshClient.STATUS_PLAYING


func join(client: TickmeshClient, token: String) -> void:
	check_equal(client.connect_to_server(token), OK)
	await until(is_playing.bind(client))


func world(token: String) -> Dictionary:
	var client := new_client()
	var messages := record(client.message_received)
	var events := record(client.event_received)
	client.set_input({"speed": 1})
	await join(client, token)
	var start: Vector3 = client.get_avatar().position
	check_equal([start.y, start.z], [3.0, -20.0])
	var moved := func() -> float: return client.get_avatar().position.x - start.x
	await until(func() -> bool: return moved.call() >= 1 and client.get_entities().size() > 1)
	check_equal(client.send({"Bundle": BUNDLE}), OK)
	await until(func() -> bool: return messages.size() == 2)
	check_equal(messages[0][0], {"Bundle": BUNDLE})
	var stats := client.get_stats()
	check(stats.verified_states > 0, "the audit has run")
	return {
		"moved": moved.call(),
		"others": client.get_entities().size() - 1,
		"read": messages[1][0].Read,
		"events": events.filter(func(event: Array) -> bool: return event[0] == "roar").size(),
		"mispredictions": stats.mispredictions,
		"mismatches": stats.state_mismatches,
	}


func mesh(token: String) -> Dictionary:
	var client := new_client()
	await join(client, token)
	print("playing")
	await until(func() -> bool: return client.get_stats().crossings >= 1)
	print("crossed")
	await until(func() -> bool: return client.get_stats().returns >= 1 and is_playing(client))
	check_equal(client.send({"Read": "back"}), OK)
	await client.message_received
	check(client.get_avatar().has("position"), "the avatar is back")
	var stats := client.get_stats()
	return {"crossings": stats.crossings, "returns": stats.returns, "mismatches": stats.state_mismatches}


func room(token: String) -> Dictionary:
	var client := new_client()
	var messages := record(client.message_received)
	var events := record(client.event_received)
	var joins := record(client.player_joined)
	var confirmed := record(client.tick_confirmed)
	check_equal(client.connect_to_room(token), OK)
	var others := 0
	# The other player needs a few more turns to get to tick 240.
	while confirmed.is_empty() or confirmed[-1][0] < 270:
		client.set_input({"speed": 1 if Time.get_ticks_msec() % 200 < 100 else -1})
		await client.updated
		others = maxi(others, client.get_entities().size() - 1)
	check_equal(joins.size(), 2)
	var certainties := events.map(func(event: Array) -> int: return event[2])
	if client.get_stats().rollbacks > 0:
		var predicted := certainties.find(TickmeshClient.EVENT_PREDICTED)
		check(0 <= predicted and predicted < certainties.find(TickmeshClient.EVENT_CONFIRMED), "the order")
	else:
		check_equal(certainties.count(TickmeshClient.EVENT_CERTAIN), events.size())
	check(client.get_world().seat in [0, 1], "the client has a seat")
	check_equal(client.send({"Read": ""}), ERR_UNAVAILABLE)
	var world_hash: int = confirmed.filter(func(tick: Array) -> bool: return tick[0] == 240)[0][1]
	return {
		"hash": String.num_uint64(world_hash, 16).lpad(16, "0"),
		"messages": messages.filter(func(it: Array) -> bool: return "Tick" in it[0]).size(),
		"events": events.size(),
		"others": others,
		"rollbacks": client.get_stats().rollbacks,
	}


func refused(token: String) -> Dictionary:
	var client := new_client()
	var code := client.connect_to_server(token)
	if code != OK:
		check_equal(code, ERR_INVALID_DATA)
		return {"error": client.get_error_text()}
	var end: Array = await client.disconnected
	check_equal(end[0], TickmeshClient.REASON_NO_ANSWER)
	return {"error": end[1]}
