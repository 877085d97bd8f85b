extends "zoo.gd"
## What only this binding has: Godot's values, its errors, the signals and the scene tree.


func check_error(client: TickmeshClient, code: Error, wanted: Error, cause: String) -> void:
	check_equal(code, wanted)
	check(cause in client.get_error_text(), "'%s' says '%s'" % [client.get_error_text(), cause])


## Sends the bundle with `changes`, and returns the echo and the server's own text of it.
func echo(client: TickmeshClient, changes: Dictionary) -> Array:
	var messages := record(client.message_received)
	check_equal(client.send({"Bundle": BUNDLE.merged(changes, true)}), OK)
	await until(func() -> bool: return messages.size() == 2)
	return [messages[0][0].Bundle, messages[1][0].Read]


func values(token: String) -> Dictionary:
	var client := new_client()
	await join(client, token)
	var tags: Array[StringName] = [&"x"]
	var changes := {
		"bytes": PackedByteArray([1, 2]),
		"group": 3.0,
		"yaw": -PI / 2,
		"feeds": ["Nothing", {"RawMeat": [-1, -1]}],
		"tags": tags,
	}
	var answers := await echo(client, changes)
	var feeds := [{"Nothing": {}}, {"RawMeat": [-1, -1]}]
	changes = {"bytes": [1, 2], "group": 3, "yaw": 1.5 * PI, "feeds": feeds, "tags": ["x"]}
	check_equal(answers[0], BUNDLE.merged(changes, true))
	check("RawMeat(-1, 18446744073709551615)" in answers[1], answers[1])

	var cycle := []
	cycle.append(cycle)
	var faults: Dictionary[String, Dictionary] = {
		"bytes[1]` must be an int from -128 to 127, not 128": {"bytes": [0, 128]},
		"bytes` must have 2 items, not 1": {"bytes": [0]},
		"group` must be an int from 0 to 4294967295, not 0.5": {"group": 0.5},
		"yaw` must be a number of radians, not nan": {"yaw": NAN},
		"place.z` must be a number from -10.0 to 10.0, not 11.0": {"place": Vector3(0, 0, 11)},
		"place` must be a Vector3, not null": {"place": null},
		"feeds[0].Hay` must be an int from 1 to 9, not 0": {"feeds": [{"Hay": 0}]},
		'feeds[0]` must be one of ["Nothing", "Hay"': {"feeds": ["Oats"]},
		"feeds[0].Default.type` is missing": {"feeds": ["Default"]},
		"tags[0]` must have at most 4 bytes of UTF-8, not 6": {"tags": ["ééé"]},
		"notes[0]` must be a string, not an array": {"notes": cycle},
		"notes` must be an array, not 5": {"notes": 5},
		"last` must be a bool, not 1": {"last": 1},
	}
	for cause in faults:
		var code := client.send({"Bundle": BUNDLE.merged(faults[cause], true)})
		check_error(client, code, ERR_INVALID_PARAMETER, "`message.Bundle." + cause)
	cycle.clear()
	check_error(client, client.set_input({"sped": 1}), ERR_INVALID_PARAMETER, 'has no field "sped"')
	check_error(client, client.set_input({"speed": 3}), ERR_INVALID_PARAMETER, "`input.speed` must be")
	check_error(client, client.send({"Read": "x".repeat(2000)}, false), ERR_INVALID_PARAMETER, "size limit")
	check_equal((await echo(client, {}))[0], BUNDLE)
	return {}


func settings(token: String, other_token: String) -> Dictionary:
	var client := new_client()
	client.config.interpolation_ms = 751
	check_error(client, client.connect_to_server(token), ERR_INVALID_PARAMETER, "`config.interpolation_ms`")
	client.config.interpolation_ms = 50
	client.config.update_hz = 20
	await join(client, token)
	check_equal(client.get_stats().update_hz, 20)
	client.config.update_hz = 60
	check_equal(client.apply_config(), OK)
	await until(func() -> bool: return client.get_stats().update_hz == 60)

	await join(new_client(), other_token)
	var shape := {"Box": {"half_extent": Vector3(30, 30, 30)}}
	for kinds_and_count: Array in [[-1, 2], [0, 1], [-1, 2]]:
		check_equal(client.set_interest({"shape": shape, "kinds": kinds_and_count[0]}), OK)
		await until(func() -> bool: return client.get_entities().size() == kinds_and_count[1])
	return {}


func life_cycle(token: String, other_token: String, third_token: String) -> Dictionary:
	var other := TickmeshClient.new()
	check_error(other, other.connect_to_server(other_token), ERR_UNCONFIGURED, "scene tree")
	check_error(other, other.send({"Read": ""}), ERR_UNAVAILABLE, "not connected")
	check_error(other, other.keep_alive(), ERR_UNAVAILABLE, "not connected")
	root.add_child(other)

	var client := new_client()
	var statuses := record(client.status_changed)
	var worlds := record(client.world_loaded)
	var entered := record(client.entity_entered)
	var exited := record(client.entity_exited)
	var ends := record(client.disconnected)
	paused = true
	await join(client, token)
	check_error(client, client.connect_to_server(token), ERR_ALREADY_IN_USE, "disconnect")
	check_equal(worlds[0][0].side, 1000.0)
	check_equal(entered[0].slice(0, 2), [client.get_avatar_id(), "Visitor"])

	await join(other, other_token)
	var other_id := other.get_avatar_id()
	await until(func() -> bool: return entered.size() == 2)
	check_equal(entered[1][0], other_id)
	root.remove_child(other)
	check_equal(other.get_status(), TickmeshClient.STATUS_DISCONNECTED)
	await until(func() -> bool: return exited.size() == 1)
	check_equal(exited[0], [other_id])
	other.free()

	client.set_input({"panic": true})
	await client.disconnected
	check_equal(ends[0], [TickmeshClient.REASON_PANICKED, "the client panicked: the lion is out"])
	check_equal([exited.size(), client.get_entities()], [2, {}])

	# The node connects again, and a handler may end the session.
	client.event_received.connect(client.disconnect_from_server.unbind(3))
	check_equal(client.connect_to_server(third_token), OK)
	await client.disconnected
	check_equal(ends[1][0], TickmeshClient.REASON_LEFT)
	check_equal(statuses.map(func(it: Array) -> int: return it[0]), [1, 2, 0, 1, 2, 0])
	check_equal([worlds.size(), entered.size()], [2, exited.size()])
	return {}


## The tokens' timeout is 3 s. Only the first client is kept alive through the load.
func long_load(token: String, other_token: String) -> Dictionary:
	var client := new_client()
	var other := new_client()
	var ends := record(other.disconnected)
	await join(client, token)
	await join(other, other_token)
	check_equal(client.keep_alive(), OK)
	check_equal(client.send({"Read": "loading"}), OK)
	OS.delay_msec(5000)
	check_equal(await client.message_received, {"Read": "loading"})
	await until(func() -> bool: return ends.size() == 1)
	check_equal(ends[0][0], TickmeshClient.REASON_CLIENT_SILENT)
	check(is_playing(client), "the client plays on")
	return {}


func wrong_game(token: String) -> Dictionary:
	var client := new_client()
	check_equal(client.connect_to_server(token), OK)
	check_equal((await client.disconnected)[0], TickmeshClient.REASON_WRONG_VERSION)
	return {}


func room_leave(token: String, other_token: String) -> Dictionary:
	var client := new_client()
	var other := new_client()
	check_equal([client.connect_to_room(token), other.connect_to_room(other_token)], [OK, OK])
	await until(func() -> bool: return is_playing(client) and is_playing(other))
	var seat: int = other.get_world().seat
	other.keep_alive()
	other.queue_free()
	check_equal((await client.player_left)[0], seat)
	return {}


## In a room every client runs the input that panics, and the first does so on the thread of `keep_alive`.
func panic_in_load(token: String, other_token: String) -> Dictionary:
	var client := new_client()
	var other := new_client()
	var ends := record(client.disconnected)
	check_equal([client.connect_to_room(token), other.connect_to_room(other_token)], [OK, OK])
	await until(func() -> bool: return is_playing(client) and is_playing(other))
	check_equal(client.keep_alive(), OK)
	client.process_mode = Node.PROCESS_MODE_DISABLED
	other.set_input({"panic": true})
	await other.disconnected
	await until(func() -> bool: return client.get_stats().is_empty())
	check_equal(ends[0], [TickmeshClient.REASON_PANICKED, "the client panicked: the lion is out"])
	return {}
