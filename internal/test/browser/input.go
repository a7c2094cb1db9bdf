package browser

import "fmt"

// pointAt scrolls to the first element that matches, and returns a point on it that nothing covers.
func (b *Tab) pointAt(selector string) Object {
	b.t.Helper()
	var point Object
	b.await(fmt.Sprintf(`const node = one(%q);
		node.scrollIntoView({block: "center"});
		const {left, top, width, height} = node.getClientRects()[0], x = left + width / 2, y = top + height / 2;
		node.contains(document.elementFromPoint(x, y)) && {x, y}`, selector), "a point", func(got any) bool {
		point, _ = got.(Object)
		return point["x"] != nil
	})
	return point
}

// Click uses the mouse.
func (b *Tab) Click(selector string) {
	b.t.Helper()
	at := b.pointAt(selector)
	for _, kind := range []string{"mousePressed", "mouseReleased"} {
		b.call("Input.dispatchMouseEvent", Object{"type": kind, "x": at["x"], "y": at["y"], "button": "left", "clickCount": 1})
	}
}

// Tap uses a finger.
func (b *Tab) Tap(selector string) {
	b.t.Helper()
	b.call("Input.dispatchTouchEvent", Object{"type": "touchStart", "touchPoints": []Object{b.pointAt(selector)}})
	b.call("Input.dispatchTouchEvent", Object{"type": "touchEnd", "touchPoints": []Object{}})
}

// Press presses Enter, Tab, Escape or " ".
func (b *Tab) Press(key string) {
	b.t.Helper()
	code := map[string]int{"Tab": 9, "Enter": 13, "Escape": 27, " ": 32}[key]
	text := map[string]string{"Enter": "\r", " ": " "}[key]
	b.call("Input.dispatchKeyEvent", Object{"type": "keyDown", "key": key, "text": text, "windowsVirtualKeyCode": code})
	b.call("Input.dispatchKeyEvent", Object{"type": "keyUp", "key": key, "windowsVirtualKeyCode": code})
}

// Activate focuses a button or a link, and presses Enter. Unlike a click, it cannot miss one that a poll moves.
func (b *Tab) Activate(selector string) {
	b.t.Helper()
	b.Await(fmt.Sprintf("const node = one(%q); node.focus(); document.activeElement === node", selector))
	b.Press("Enter")
}

// Paste pastes the clipboard where the focus is.
func (b *Tab) Paste() {
	b.t.Helper()
	b.call("Input.dispatchKeyEvent", Object{"type": "keyDown", "commands": []string{"paste"}})
}

// Enter replaces a field's text, and presses Enter.
func (b *Tab) Enter(selector, text string) {
	b.t.Helper()
	b.Await(fmt.Sprintf("const field = one(%q); field.focus(); field.select(); document.activeElement === field", selector))
	b.call("Input.insertText", Object{"text": text})
	b.Press("Enter")
}

// Choose sets a select or a date field, whose pickers a headless browser does not show.
func (b *Tab) Choose(selector, value string) {
	b.t.Helper()
	b.Await(fmt.Sprintf(`const field = one(%q); field.value = %q;
		for (const kind of ["input", "change"]) field.dispatchEvent(new Event(kind, {bubbles: true}));
		field.value === %[2]q`, selector, value))
}

// Pick gives files to a file input.
func (b *Tab) Pick(selector string, paths ...string) {
	b.t.Helper()
	input := b.evaluate(fmt.Sprintf("one(%q)", selector), false).Result.ObjectID
	b.call("DOM.setFileInputFiles", Object{"objectId": input, "files": paths})
}

// Drop drags files onto an element.
func (b *Tab) Drop(selector string, paths ...string) {
	b.t.Helper()
	const copyOperation = 1
	at, data := b.pointAt(selector), Object{"items": []Object{}, "files": paths, "dragOperationsMask": copyOperation}
	for _, kind := range []string{"dragEnter", "dragOver", "drop"} {
		b.call("Input.dispatchDragEvent", Object{"type": kind, "x": at["x"], "y": at["y"], "data": data})
	}
}
