// Package browser drives a headless Chromium over its DevTools pipe, for the tests of the status page.
package browser

import (
	"bufio"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"
)

// Object is the parameters of a DevTools command.
type Object = map[string]any

// Tab is the one tab of a Chromium of its own.
type Tab struct {
	t        testing.TB
	commands *os.File
	answers  *bufio.Reader
	session  string
	lastID   int
}

// New starts a browser that can reach only 127.0.0.1, and ends with the test. The test fails if the page throws
// an exception that it does not catch, or does what its security policy forbids.
func New(t testing.TB) *Tab {
	t.Helper()
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatalf("start Chromium, which .ci/needs-browser.sh installs: %v", err)
		}
	}
	theirIn, commands, err := os.Pipe()
	must(err)
	answers, theirOut, err := os.Pipe()
	must(err)
	profile, err := os.MkdirTemp("", "sluice-chromium") // not t.TempDir: its helpers may still write as it ends
	must(err)
	cmd := exec.Command("chromium", "--headless", "--remote-debugging-pipe", "--user-data-dir="+profile,
		"--disable-gpu", "--disable-quic", "--no-first-run", "--hide-scrollbars", "--no-proxy-server",
		"--disable-background-networking", "--disable-component-update", "--disable-sync",
		"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "about:blank")
	if os.Geteuid() == 0 {
		cmd.Args = append(cmd.Args, "--no-sandbox") // it does not start as root otherwise
	}
	cmd.ExtraFiles = []*os.File{theirIn, theirOut}
	must(cmd.Start())
	theirIn.Close()
	theirOut.Close()
	t.Cleanup(func() {
		commands.Close() // which ends Chromium
		defer time.AfterFunc(10*time.Second, func() { _ = cmd.Process.Kill() }).Stop()
		_ = cmd.Wait()
		answers.Close()
		os.RemoveAll(profile)
	})
	must(answers.SetReadDeadline(time.Now().Add(5 * time.Minute)))

	b := &Tab{t: t, commands: commands, answers: bufio.NewReader(answers)}
	target := b.call("Target.createTarget", Object{"url": "about:blank"}).TargetID
	b.session = b.call("Target.attachToTarget", Object{"targetId": target, "flatten": true}).SessionID
	b.call("Runtime.enable", nil)
	b.call("Log.enable", nil)
	b.call("Emulation.setFocusEmulationEnabled", Object{"enabled": true})
	b.Resize(1280, 900, "light")
	return b
}

// answer has the fields of all the answers that we read.
type answer struct {
	TargetID, SessionID string
	Data                []byte
	Result              struct {
		Value    any
		ObjectID string
	}
	ExceptionDetails *struct{ Exception struct{ Description string } }
}

// Call sends a DevTools command.
func (b *Tab) Call(method string, params Object) {
	b.t.Helper()
	b.call(method, params)
}

func (b *Tab) call(method string, params Object) answer {
	b.t.Helper()
	b.lastID++
	command, _ := json.Marshal(struct {
		ID      int    `json:"id"`
		Method  string `json:"method"`
		Params  Object `json:"params,omitempty"`
		Session string `json:"sessionId,omitempty"`
	}{b.lastID, method, params, b.session})
	_, err := b.commands.Write(append(command, 0))
	for err == nil {
		var raw []byte
		raw, err = b.answers.ReadBytes(0)
		if err != nil {
			break
		}
		var message struct {
			ID     int
			Method string
			Params struct{ Entry struct{ Source string } }
			Result answer
			Error  any
		}
		switch err = json.Unmarshal(raw[:len(raw)-1], &message); {
		case message.Error != nil:
			err = fmt.Errorf("%v", message.Error)
		case message.ID == b.lastID && err == nil:
			return message.Result
		case message.Method == "Runtime.exceptionThrown", message.Params.Entry.Source == "security":
			b.t.Errorf("a fault in the page: %s", raw)
		}
	}
	b.t.Fatalf("%s: %v", method, err)
	return answer{}
}

// helpers are in scope in every script.
const helpers = `const one = (selector) => document.querySelector(selector), all = (selector) => [...document.querySelectorAll(selector)],
	texts = (selector) => all(selector).filter((node) => node.checkVisibility()).map((node) => node.textContent).join("|"),
	box = (selector) => one(selector).getBoundingClientRect();`

func (b *Tab) evaluate(script string, byValue bool) answer {
	b.t.Helper()
	return b.call("Runtime.evaluate", Object{"expression": "{" + helpers + script + "}", "returnByValue": byValue})
}

// Eval returns the value of a script's last expression. The script may call one, all, texts and box with a selector.
func (b *Tab) Eval(script string) any {
	b.t.Helper()
	got := b.evaluate(script, true)
	if got.ExceptionDetails != nil {
		b.t.Fatalf("%s: %s", script, got.ExceptionDetails.Exception.Description)
	}
	return got.Result.Value
}

// await polls until a script's value is accepted. One that throws has no value yet.
func (b *Tab) await(script string, want any, accepts func(got any) bool) {
	b.t.Helper()
	for tick, end := time.Tick(50*time.Millisecond), time.Now().Add(time.Minute); ; <-tick {
		got := b.evaluate(script, true).Result.Value
		if accepts(got) {
			return
		}
		if time.Now().After(end) {
			b.t.Fatalf("%s\nis   %v\nwant %v\nThe page says:\n%s", script, got, want, b.Eval("document.body.innerText"))
		}
	}
}

// Await waits until a condition holds. It is a script, as for [Tab.Eval].
func (b *Tab) Await(condition string) {
	b.t.Helper()
	b.await(condition, true, func(got any) bool { return got == true })
}

// AwaitTexts waits until the visible elements that match have just these texts.
func (b *Tab) AwaitTexts(selector string, texts ...string) {
	b.t.Helper()
	want := strings.Join(texts, "|")
	b.await(fmt.Sprintf("texts(%q)", selector), want, func(got any) bool { return got == want })
}

// AwaitPart waits until the visible elements that match have each of these in their text.
func (b *Tab) AwaitPart(selector string, parts ...string) {
	b.t.Helper()
	for _, part := range parts {
		b.await(fmt.Sprintf("texts(%q)", selector), "…"+part+"…", func(got any) bool { return strings.Contains(fmt.Sprint(got), part) })
	}
}

// Open loads a page afresh, even if only its fragment differs from the present one's.
func (b *Tab) Open(url string) {
	b.t.Helper()
	b.call("Page.navigate", Object{"url": "about:blank"})
	b.call("Page.navigate", Object{"url": url})
}

// Resize sets the window's size and the preferred colour scheme. One under 500 pixels wide has a touch screen.
func (b *Tab) Resize(width, height int, scheme string) {
	b.t.Helper()
	b.call("Emulation.setDeviceMetricsOverride", Object{"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false})
	b.call("Emulation.setTouchEmulationEnabled", Object{"enabled": width < 500})
	b.call("Emulation.setEmulatedMedia", Object{"features": []Object{{"name": "prefers-color-scheme", "value": scheme}}})
	b.Await(fmt.Sprint("innerWidth === ", width))
}

// AwaitFit waits until the page needs no sideways scrolling.
func (b *Tab) AwaitFit() {
	b.t.Helper()
	b.Await("document.documentElement.scrollWidth <= innerWidth")
}

// AwaitWholeWords waits until no line ends within a word. Code blocks may break anywhere, and so may a word of over 24 letters.
func (b *Tab) AwaitWholeWords() {
	b.t.Helper()
	b.await(`all("body :not(pre *)").flatMap((node) => [...node.childNodes]).filter((node) => node instanceof Text).flatMap((text) =>
		[...text.data.matchAll(/\b[a-z\d]{2,24}\b/gi)].filter(({0: word, index}) => {
			const range = new Range();
			range.setStart(text, index);
			range.setEnd(text, index + word.length);
			return new Set([...range.getClientRects()].map((line) => line.top)).size > 1;
		})).join()`, "no broken word", func(got any) bool { return got == "" })
}

// AwaitInView waits until the top and the bottom of an element can be seen without scrolling.
func (b *Tab) AwaitInView(selector string) {
	b.t.Helper()
	b.Await(fmt.Sprintf(`const node = one(%q), {left, width, top, bottom} = node.getBoundingClientRect();
		[top + 2, bottom - 2].every((y) => node.contains(document.elementFromPoint(left + width / 2, y)))`, selector))
}

// Screenshot saves the whole page among the test's artifacts, which go test keeps with -artifacts.
func (b *Tab) Screenshot(name string) {
	b.t.Helper()
	png := b.call("Page.captureScreenshot", Object{"captureBeyondViewport": true, "optimizeForSpeed": true}).Data
	if err := os.WriteFile(b.t.ArtifactDir()+"/"+name+".png", png, 0o644); err != nil {
		b.t.Fatal(err)
	}
}
