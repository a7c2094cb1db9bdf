//go:build integration

package httpapi

import (
	"bufio"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"testing"
	"time"
)

// browser is one tab of a headless Chromium, driven over its DevTools pipe.
type browser struct {
	t        *testing.T
	commands *os.File
	answers  *bufio.Reader
	session  string
	lastID   int
	// faults are the page's uncaught exceptions, and what its security policy blocked.
	faults []string
}

func newBrowser(t *testing.T) *browser {
	t.Helper()
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatalf("start Chromium, which .ci/needs-deploy.sh installs: %v", err)
		}
	}
	theirIn, commands, err := os.Pipe()
	must(err)
	answers, theirOut, err := os.Pipe()
	must(err)
	profile, err := os.MkdirTemp("", "sluice-chromium") // not t.TempDir: its helpers may still write as it ends
	must(err)
	cmd := exec.Command("chromium", "--headless", "--remote-debugging-pipe", "--user-data-dir="+profile,
		"--no-sandbox", "--disable-gpu", "--disable-quic", "--no-first-run", "--hide-scrollbars", "--no-proxy-server",
		"--disable-background-networking", "--disable-component-update", "--disable-sync",
		"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "about:blank")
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
	must(answers.SetReadDeadline(time.Now().Add(4 * time.Minute)))

	b := &browser{t: t, commands: commands, answers: bufio.NewReader(answers)}
	target := b.call("Target.createTarget", object{"url": "about:blank"}).TargetID
	b.session = b.call("Target.attachToTarget", object{"targetId": target, "flatten": true}).SessionID
	b.call("Runtime.enable", nil)
	b.call("Log.enable", nil)
	return b
}

type object = map[string]any

// answer has the fields of all the answers that we read.
type answer struct {
	TargetID, SessionID string
	Data                []byte
	Result              struct{ Value any }
}

func (b *browser) call(method string, params object) answer {
	b.t.Helper()
	b.lastID++
	command, _ := json.Marshal(struct {
		ID      int    `json:"id"`
		Method  string `json:"method"`
		Params  object `json:"params,omitempty"`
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
			b.faults = append(b.faults, string(raw))
		}
	}
	b.t.Fatalf("%s: %v", method, err)
	return answer{}
}

func (b *browser) eval(script string) any {
	b.t.Helper()
	return b.call("Runtime.evaluate", object{"expression": script, "returnByValue": true}).Result.Value
}

// await polls until the condition holds in the page.
func (b *browser) await(condition string) {
	b.t.Helper()
	for tick, end := time.Tick(50*time.Millisecond), time.Now().Add(time.Minute); b.eval(condition) != true; <-tick {
		if time.Now().After(end) {
			b.t.Fatalf("never true: %s\n%s\n%v", condition, b.eval("document.body.innerText"), b.faults)
		}
	}
}

func (b *browser) awaitText(id, text string) {
	b.t.Helper()
	quoted, _ := json.Marshal(text)
	b.await(fmt.Sprintf("document.getElementById(%q)?.textContent.includes(%s)", id, quoted))
}

// enter replaces a field's text and presses Enter, as a user would.
func (b *browser) enter(id, text string) {
	b.t.Helper()
	b.eval(fmt.Sprintf("{ const field = document.getElementById(%q); field.focus(); field.select() }", id))
	b.call("Input.insertText", object{"text": text})
	b.call("Input.dispatchKeyEvent", object{"type": "keyDown", "key": "Enter", "text": "\r", "windowsVirtualKeyCode": 13})
}

func (b *browser) resize(width, height int, scheme string) {
	b.t.Helper()
	b.call("Emulation.setDeviceMetricsOverride", object{"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false})
	b.call("Emulation.setEmulatedMedia", object{"features": []object{{"name": "prefers-color-scheme", "value": scheme}}})
}

func (b *browser) screenshot(path string) {
	b.t.Helper()
	if err := os.WriteFile(path, b.call("Page.captureScreenshot", nil).Data, 0o644); err != nil {
		b.t.Fatal(err)
	}
}
