extends VBoxContainer
## The status line, the chat and the keyboard.

signal said(text: String)

const KEYS := "W A S D walk, arrows turn, Space jumps, F fires, Enter chats, Esc leaves"
const MOST_LINES := 6

var lines: PackedStringArray = []

@onready var status: Label = $Status
@onready var chat_log: Label = $Log
@onready var chat: LineEdit = $Chat


func _ready() -> void:
	status.text = "Connecting"
	chat.text_submitted.connect(_on_text_submitted)
	chat.editing_toggled.connect(chat.set_visible)


func _unhandled_key_input(event: InputEvent) -> void:
	var key := event as InputEventKey
	if key.pressed and key.keycode == KEY_ENTER:
		chat.show()
		chat.edit()
	elif key.pressed and key.keycode == KEY_ESCAPE:
		get_tree().quit()


func is_held(key: Key) -> bool:
	return not chat.visible and Input.is_physical_key_pressed(key)


func axis(negative: Key, positive: Key) -> int:
	return int(is_held(positive)) - int(is_held(negative))


func show_status(avatar: Dictionary, stats: Dictionary) -> void:
	var figures := [avatar.get("health", 0), avatar.get("kills", 0), stats.current_update_hz, KEYS]
	status.text = "health %d, kills %d, %d snapshots a second\n%s" % figures


func add_line(line: String) -> void:
	print(line)
	lines.append(line)
	lines = lines.slice(-MOST_LINES)
	chat_log.text = "\n".join(lines)


func _on_text_submitted(text: String) -> void:
	chat.clear()
	chat.hide()
	if text:
		said.emit(text)
