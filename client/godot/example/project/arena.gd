extends Node3D
## Plays the arena. The first argument after `--` is the connect token.

const Hud := preload("hud.gd")
const Scenery := preload("scenery.gd")

var heading := 0.0
var bodies: Dictionary[int, Node3D] = {}

@onready var client: TickmeshClient = $Client
@onready var camera: Camera3D = $Camera
@onready var scenery: Scenery = $Scenery
@onready var hud: Hud = $Hud


func _ready() -> void:
	client.world_loaded.connect(_on_world_loaded)
	client.entity_entered.connect(_on_entity_entered)
	client.entity_exited.connect(_on_entity_exited)
	client.message_received.connect(_on_message_received)
	client.event_received.connect(_on_event_received)
	client.updated.connect(_on_updated)
	client.disconnected.connect(func(_reason: int, text: String) -> void: hud.add_line(text))
	hud.said.connect(_on_said)
	if client.connect_to_server("".join(OS.get_cmdline_user_args())) != OK:
		hud.add_line(client.get_error_text())


func _process(delta: float) -> void:
	heading += 2.5 * delta * hud.axis(KEY_RIGHT, KEY_LEFT)
	var input := {
		"heading": heading,
		"walk": hud.axis(KEY_S, KEY_W),
		"strafe": hud.axis(KEY_D, KEY_A),
		"jump": hud.is_held(KEY_SPACE),
		"fire": "Rifle" if hud.is_held(KEY_F) else "None",
	}
	client.set_input(input)


func _on_world_loaded(world: Dictionary) -> void:
	scenery.build_level(world.side, world.level)


func _on_entity_entered(id: int, kind: String, state: Dictionary) -> void:
	if state.has("position"):
		bodies[id] = scenery.add_body(kind, state)


func _on_entity_exited(id: int) -> void:
	if bodies.has(id):
		bodies[id].queue_free()
		bodies.erase(id)


func _on_updated(_inputs_taken: int) -> void:
	for id in bodies:
		var state := client.get_entity(id)
		bodies[id].position = state.position
		bodies[id].rotation.y = state.get("yaw", 0.0)
		bodies[id].visible = state.get("health", 1) > 0 and state.get("available", true)
	var me: Node3D = bodies.get(client.get_avatar_id())
	if me:
		camera.look_at_from_position(me.transform * Vector3(-9, 7, 0), me.transform * Vector3(6, 0, 0))
		hud.show_status(client.get_avatar(), client.get_stats())


func _on_said(text: String) -> void:
	if client.send({"Say": {"team_only": false, "text": text}}) != OK:
		hud.add_line(client.get_error_text())


func _on_message_received(message: Dictionary) -> void:
	match message:
		{"Heard": var heard}:
			hud.add_line("%s: %s" % [heard.name if heard.name else "Player", heard.text])


func _on_event_received(event: Dictionary, _tick: int, _certainty: int) -> void:
	match event:
		{"Shot": {"shooter": var shooter, "end": var end}} when bodies.has(shooter):
			scenery.add_tracer(bodies[shooter].position, end)
