extends SceneTree
## Plays the example's own scene with key events: it walks and fires, meets another player, and they chat.

const Arena := preload("res://arena.gd")


func _initialize() -> void:
	var arena: Arena = preload("res://arena.tscn").instantiate()
	root.add_child(arena)
	await process_frame
	var client := arena.client
	await client.world_loaded
	await client.updated
	var me := arena.bodies[client.get_avatar_id()]
	var start := me.position

	# Turning gets the avatar past any wall.
	press(KEY_W, true)
	press(KEY_LEFT, true)
	while me.position.distance_to(start) < 1.5 or players(client) < 2:
		await client.updated
	press(KEY_W, false)
	press(KEY_LEFT, false)

	press(KEY_F, true)
	while not "Shot" in (await client.event_received)[0]:
		pass
	press(KEY_F, false)

	# Each says a line once it has seen the other, and waits for both lines.
	for key: Key in [KEY_ENTER, KEY_H, KEY_I, KEY_ENTER]:
		press(key, true)
		press(key, false)
		await process_frame
	while not ("Ada: HI" in arena.hud.lines and "Grace: HI" in arena.hud.lines):
		await client.updated

	client.disconnect_from_server()
	await process_frame
	var walls: Array = client.get_world().level
	print(JSON.stringify(client.get_stats().merged({"walls": walls.size()})))
	quit()


func players(client: TickmeshClient) -> int:
	return client.get_entities().values().filter(func(it: Dictionary) -> bool: return "name" in it).size()


func press(key: Key, is_down: bool) -> void:
	var event := InputEventKey.new()
	event.keycode = key
	event.physical_keycode = key
	event.unicode = key if key < KEY_SPECIAL else 0
	event.pressed = is_down
	Input.parse_input_event(event)
