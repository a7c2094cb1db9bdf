//go:build integration && linux

package main

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/sluice/sluice/internal/test/browser"
	"github.com/sluice/sluice/internal/test/testmodel"
)

// chatProxy puts a server below the path /sluice/. It notes the messages of each chat, and adds fields that the page never sends.
type chatProxy struct {
	url        string
	chats      chan string
	fields     atomic.Pointer[map[string]any]
	isRefusing atomic.Bool
}

func newChatProxy(t *testing.T, server string) *chatProxy {
	target, err := url.Parse(server)
	check(t, err)
	forward := httputil.NewSingleHostReverseProxy(target)
	forward.ErrorLog = log.New(t.Output(), "", 0)
	p := &chatProxy{chats: make(chan string, 16)}
	p.add(nil)
	proxy := httptest.NewServer(http.StripPrefix("/sluice", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if p.isRefusing.Load() {
			http.Error(w, `{"error":{"code":"overloaded","message":"too many connections"}}`, http.StatusTooManyRequests)
			return
		}
		var chat map[string]any
		if json.NewDecoder(r.Body).Decode(&chat) == nil {
			messages, _ := json.Marshal(chat["messages"])
			p.chats <- string(messages)
			maps.Copy(chat, *p.fields.Load())
			body, _ := json.Marshal(chat)
			r.Body, r.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
		}
		forward.ServeHTTP(w, r)
	})))
	t.Cleanup(proxy.Close)
	p.url = proxy.URL + "/sluice/"
	return p
}

func (p *chatProxy) add(fields map[string]any) { p.fields.Store(&fields) }

const pageAnswer = "# Sky\n\nIt is **blue**: " + pageMarkup + "\n\n1. `a`\n2. *b*\n\n> c\n\n| d | e |\n|---|---|\n| f | g |\n\n" +
	"```html\n" + pageMarkup + "\n```\n\n[safe](https://example.com/) [unsafe](javascript:forge()) ![far](https://example.com/a.png)"

func TestPageChat(t *testing.T) {
	t.Parallel()
	talker := testmodel.Scripted(t, testmodel.Script{Reasoning: "Think of " + pageMarkup, Answer: pageAnswer})
	server := background(t, command(t, "serve", "--model=talker="+talker, "--model=vectors="+testmodel.Embedder(t),
		"--model=seer="+testmodel.Seeing(t, "qwen3_5_moe"), "--memory=1GiB", "--drain-timeout=1ms"))
	server.awaitServing()
	proxy := newChatProxy(t, server.url("http"))
	b := browser.New(t)
	b.Open(proxy.url)
	b.AwaitPart("#first", proxy.url+"v1")
	b.Await(`[...one("#chosen").options].map((option) => option.value).join() === "talker,seer"`)
	const last = ".answer:last-child "
	say := func(text string) (messages string) {
		t.Helper()
		b.AwaitTexts("#send", "Send")
		b.Enter("#prompt", text)
		b.AwaitPart(".question:nth-last-child(2)", text)
		return <-proxy.chats
	}

	say(pageMarkup)
	b.AwaitPart(last+".outcome", "talker · ", " tokens · ", "mostly ")
	b.AwaitTexts(last+".text :is(h3, strong, ol > li, blockquote, th, td, pre, a)",
		"Sky", "blue", "a", "b", "c", "d", "e", "f", "g", pageMarkup, "safe", "far")
	b.AwaitPart(last+".text", "It is blue: "+pageMarkup, "[unsafe](javascript:forge())")
	b.AwaitTexts(last + ".reasoning p")
	b.Activate(last + "summary")
	b.AwaitTexts(last+".reasoning p", "Think of "+pageMarkup)
	b.Await(`!window.forged && !one("body img, body script") && all(".text a").every((a) => a.protocol === "https:")`)
	b.Activate(last + ".outcome a")
	b.AwaitPart(".explanation", "POST /v1/chat/completions", "Outcomestop", "Ledger")

	// A part that is drawn again loses what was put there from outside.
	b.Eval(`import("./js/chat/answer.js").then(async ({Answer}) => {
		const answer = new Answer();
		const add = (delta) => { answer.add({choices: [{delta}]}); return new Promise(requestAnimationFrame); };
		await add({reasoning_content: "a"});
		answer.node.querySelector(".reasoning .markdown").append("kept");
		await add({content: "b"});
		window.drawn = answer.node.textContent;
	})`)
	b.Await(`"drawn" in window`)
	if drawn := b.Eval("drawn"); drawn != "Reasoningakeptb" {
		t.Errorf("reasoning that had not changed was drawn again: %v", drawn)
	}

	proxy.add(map[string]any{"model": pageMarkup})
	say("Lost")
	b.AwaitPart(last+".bad", "model_not_found: ", "<img src=x")
	b.Await(`one("#prompt").value === "Lost"`)

	proxy.add(map[string]any{"colour": 1, "max_tokens": 3})
	var turns []struct{ Role, Content string }
	check(t, json.Unmarshal([]byte(say("Why?")), &turns))
	if got, want := fmt.Sprint(turns), fmt.Sprintf("[{user %s} {assistant %s} {user Why?}]", pageMarkup, pageAnswer); got != want {
		t.Errorf("the second turn sent %s", got)
	}
	b.AwaitPart(last+".warning", `"colour" is unknown`, "cut off")

	b.Resize(320, 640, "light")
	b.AwaitFit()
	b.Await(`one("#turns").scrollWidth <= one("#turns").clientWidth`)
	b.Eval("scrollTo(0, 0)")
	b.Tap("#to-chat")
	b.AwaitInView("#prompt")
	b.Activate("#new-chat")
	proxy.add(map[string]any{"temperature": -3})
	say(strings.Repeat("1 2 ", 4000) + "3")
	b.Await(`one("#prompt").value.length > 16000`)
	b.AwaitInView(last + ".bad")
	b.Activate("#new-chat")
	b.AwaitTexts(".turn")
	proxy.add(map[string]any{"ignore_eos": true})
	if got := say("Go on"); got != `[{"content":"Go on","role":"user"}]` {
		t.Errorf("a new chat sent %s", got)
	}
	b.AwaitPart(".answer[aria-busy] .text", "far")
	b.Activate("#send")
	b.AwaitPart(last+".outcome", "Stopped · ", "mostly ")
	b.Activate(last + ".outcome a")
	b.AwaitPart(".explanation", "Outcomecancelled")
	b.AwaitInView(".entries")

	b.Resize(1280, 900, "light")
	proxy.add(map[string]any{"max_tokens": 4})
	showPictures(t, b, say)

	proxy.isRefusing.Store(true)
	b.AwaitPart("#old", "These figures are ", "overloaded: too many connections")
	proxy.isRefusing.Store(false)

	// An error in mid-answer leaves the text so far.
	b.Activate("#new-chat")
	b.Choose("#chosen", "talker")
	proxy.add(map[string]any{"ignore_eos": true})
	say("Go on")
	b.AwaitPart(".answer[aria-busy] .text", "far")
	check(t, server.cmd.Process.Signal(syscall.SIGTERM))
	b.AwaitPart(".answer:not([aria-busy])", "It is blue", "shutdown: ")
}

// showPictures attaches one by each way, and has the model that sees answer them.
func showPictures(t *testing.T, b *browser.Tab, say func(string) string) {
	folder := t.TempDir()
	write := func(name string, content []byte) string {
		check(t, os.WriteFile(filepath.Join(folder, name), content, 0o600))
		return filepath.Join(folder, name)
	}
	png := testmodel.PNG(t, 60, 40, 1)
	encoded, picture := base64.StdEncoding.EncodeToString(png), write("a.png", png)

	b.Activate("#new-chat")
	b.AwaitTexts("#attach")
	b.Drop("#chat", picture)
	b.AwaitPart("#chat-error", "a.png: this model does not take pictures")
	b.Choose("#chosen", "seer")
	b.AwaitTexts("#attach", "Picture…")
	b.Pick("#files", picture, write("<b>.txt", []byte("text")), write("b.png", png))
	b.AwaitPart("#chat-error", "<b>.txt: it is not a PNG")
	b.Pick("#files", write("text.png", []byte("text")), write("cut.png", png[:20]))
	b.AwaitPart("#chat-error", "text.png: it is not a PNG", "cut.png: it cannot be read")
	b.Drop("#chat", picture)
	b.Eval(fmt.Sprintf(`const clipboardData = new DataTransfer();
		clipboardData.items.add(new File([Uint8Array.from(atob(%q), (c) => c.charCodeAt(0))], "pasted.png", {type: "image/png"}));
		one("#prompt").dispatchEvent(new ClipboardEvent("paste", {clipboardData, bubbles: true}))`, encoded))
	b.Activate(`[aria-label="Remove b.png"]`)
	b.Await(`all("#attached img").map((img) => img.alt + img.naturalWidth).join() === "a.png60,a.png60,pasted.png60"`)
	if sent := say("What are these?"); strings.Count(sent, "data:image/png;base64,"+encoded) != 3 {
		t.Errorf("three pictures were sent as %s", sent)
	}
	b.AwaitPart(".outcome", "seer · ")
	b.Activate(".outcome a")
	b.AwaitPart(".timeline", "encode → prefill")
	b.Await(`all(".question img").length === 3 && !one("#attached img")`)

	b.Choose("#chosen", "talker")
	if sent := say("And now?"); strings.Contains(sent, "image_url") || !strings.Contains(sent, "What are these?") {
		t.Errorf("a model that does not see was sent %s", sent)
	}
	b.AwaitPart(".answer:last-child", "talker does not take pictures, so 3 earlier pictures had to be left out", "talker · ")
}
