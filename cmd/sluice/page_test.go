//go:build integration && linux

package main

import (
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/test/browser"
	"github.com/sluice/sluice/internal/test/testmodel"
)

const pageMarkup = `<img src=x onerror="window.forged=1"><script>window.forged=1</script>`

// pageFigure is a script for the number under a name in the page's first row.
func pageFigure(name string) string {
	return fmt.Sprintf(`parseFloat(all("#figures dt").find((dt) => dt.textContent === %q).nextSibling.textContent)`, name)
}

func TestPageFromTheTokenToARestart(t *testing.T) {
	t.Parallel()
	const token = "sécret-€"
	arguments := []string{
		"serve", "--model", testmodel.Scripted(t, testmodel.Script{Answer: "Air scatters blue light."}), "--token", token,
		"--data-dir", t.TempDir(),
	}
	server := background(t, command(t, arguments...))
	server.awaitServing()
	url := server.url("http")

	b := browser.New(t)
	b.Open(url)
	for _, wrong := range [][2]string{{"“" + token + "”", "quotation mark"}, {"Bearer " + token, "space"}, {"密码", "not ASCII"}, {"x", ""}} {
		b.Enter("#token", wrong[0])
		b.AwaitPart("#login-error", "That is not this server's token.", wrong[1])
	}
	b.Enter("#token", " "+token+" ")
	b.AwaitTexts("#status, #login", "serving")
	b.Await(pageFigure("Refused") + " === 4") // opening the page is not among them
	b.AwaitPart("#first", url+"/v1")
	b.AwaitTexts("#count", "No request has ended yet.")
	b.Resize(320, 640, "light")
	b.AwaitFit()

	// The answer takes less than a poll.
	firstCommand := fmt.Sprint(b.Eval(`texts("#first pre")`))
	runFirstCommand := func() {
		t.Helper()
		b.Await(pageFigure("Output tokens/s") + " === 0")
		shell := exec.Command("sh", "-c", firstCommand)
		shell.Env = append(shell.Environ(), "SLUICE_TOKEN="+token, "no_proxy=*")
		if got := finish(t, shell, ""); !strings.Contains(got.stdout, "Air scatters blue light.") {
			t.Fatalf("%s gave %+v", firstCommand, got)
		}
		b.Await(pageFigure("Output tokens/s") + ` > 0 && all("#pipeline .value").every((rate) => parseFloat(rate.textContent) > 0)`)
		b.AwaitTexts("#start")
	}
	runFirstCommand()
	b.Await(`all("#pipeline .stage").every((stage) => stage.textContent.endsWith("idle"))`)

	const isOld = `/^These figures are \d+ s old/.test(texts("#old")) && getComputedStyle(one("#figures")).opacity < 1`
	check(t, server.cmd.Process.Signal(syscall.SIGSTOP))
	b.Await(isOld)
	b.AwaitFit()
	server.kill()
	b.AwaitTexts("#status", "no answer from the server")
	b.Await(isOld + " && " + pageFigure("Succeeded") + " === 1")

	arguments = append(arguments, "--listen", strings.TrimPrefix(url, "http://"))
	server = background(t, command(t, arguments...))
	server.awaitServing()
	b.AwaitTexts("#status, #old", "serving")
	runFirstCommand()

	// The page tries its old token once, and the new server has a history.
	server.stop()
	background(t, command(t, append(arguments, "--token", "new")...)).awaitServing()
	b.AwaitPart("#login-error", "That is not this server's token.")
	b.Enter("#prompt", "Hi")
	b.AwaitPart(".answer .bad", "token")
	b.Eval(`location.hash = "request=a"`)
	b.AwaitPart("#link-error", "token")
	b.Enter("#token", "new")
	b.AwaitTexts("#refusals td", "GET /v1/stats", "401 invalid_token", "1")
	b.Await(pageFigure("Succeeded") + ` === 0 && all(".opener").length > 0`)
	b.AwaitTexts("#start")
}

func TestPageFindsAndExplainsARequest(t *testing.T) {
	t.Parallel()
	url := serveModel(t, testmodel.Scripted(t, testmodel.Script{Answer: "Air scatters blue light."}))
	post := func(path, body string) {
		t.Helper()
		response, err := http.Post(url+path, "application/json", strings.NewReader(body))
		check(t, err)
		defer response.Body.Close()
		_, err = io.Copy(io.Discard, response.Body)
		check(t, err)
	}
	const slow = "slow-0123456789-0123456789-0123456789-0123456789-0123456789"
	post("/v1/jobs", `{"id":"`+slow+`","prompt":"a","ignore_eos":true,"max_tokens":100000,"timeout_s":0.5}`)
	for i := range 11 {
		post("/v1/jobs", fmt.Sprintf(`{"id":"quick-%d","prompt":"a","ignore_eos":true,"max_tokens":%d}`, i, 20-i))
	}
	post("/v1/chat/completions", `{"messages":3}`)
	post("/v1/chat/completions", `{"messages":[{"role":"user","content":"a"}],"temperature":-3}`) // which the summary's failed counts

	b := browser.New(t)
	b.Call("Emulation.setTimezoneOverride", browser.Object{"timezoneId": "Asia/Kolkata"})
	b.Open(url)
	b.Await(fmt.Sprintf(`[%s, %s, %s].join() === "11,1,2"`, pageFigure("Succeeded"), pageFigure("Failed"), pageFigure("Refused")))
	b.AwaitTexts("#refusals td", "POST /v1/chat/completions", "400 invalid_job", "2")
	const firstID = "#columns + tbody .opener"
	b.AwaitTexts(firstID+", #count", "quick-10", "10 of 12")
	b.Click("#more")
	b.AwaitTexts("#count", "12 of 12")
	b.Click("th.id")
	b.AwaitTexts("#requests tbody:nth-of-type(-n+3) .opener", "quick-0", "quick-1", "quick-2")
	b.Click("th.id")
	b.AwaitTexts(firstID, slow)
	b.Click("[value=slowest]")
	b.Await(`one("th.total").ariaSort === "descending" &&
		all(".length").map((bar) => Number(bar.style.getPropertyValue("--ms"))).every((ms, i, list) => i === 0 || ms <= list[i - 1])`)
	b.Click("[value=failed]")
	b.AwaitTexts(".opener", slow)
	b.AwaitPart(".request .bad", "deadline: ", "timeout")
	b.Click("[value=recent]")

	kolkata := time.FixedZone("", 5*3600+1800)
	local := func(fromNow time.Duration) string {
		return time.Now().Add(fromNow).In(kolkata).Format("2006-01-02T15:04")
	}
	b.Choose("#range", "between")
	b.Choose("#until", local(-time.Hour))
	b.AwaitPart("#count", "No request matches.", "refused", "running")
	b.Choose("#since", local(0))
	b.AwaitPart("#history-error", "To is before From")
	b.Choose("#since", "12027-01-01T00:00")
	b.AwaitPart("#history-error", "year")
	b.Choose("#since", local(-time.Hour))
	b.Choose("#until", local(0))
	b.AwaitTexts("#count", "10 of 12")
	b.Choose("#range", "60")
	b.Enter("#search", strings.Repeat("é", 129))
	b.AwaitPart("#history-error", "256 bytes")
	b.Enter("#search", "deadline: Slow")
	b.AwaitTexts(".opener", slow)
	b.Enter("#search", "QUICK-1")
	b.AwaitTexts(".opener", "quick-10", "quick-1")

	// By keyboard. A new request that matches leaves the open row, the focus and the selection alone.
	for range 8 { // past the headings of seven columns
		b.Press("Tab")
	}
	b.Press("Enter")
	b.AwaitPart(".timeline", "queue", "attempt 1", "prefill", "prefill → decode", "decode", "postprocess")
	b.AwaitPart(".entries", "decode")
	b.Eval(`getSelection().selectAllChildren(one(".facts code"))`)
	post("/v1/jobs", `{"id":"quick-11","prompt":"a"}`)
	b.AwaitTexts("#newer, .opener", "quick-10", "quick-1", "Show new requests")
	b.Await(`location.hash === "#request=quick-10" && String(getSelection()) === "quick-10" &&
		document.activeElement === one(".opener[aria-expanded=true]")`)
	b.Press("Escape")
	b.Await(`!one(".detail") && location.hash === ""`)
	b.Press(" ")
	b.AwaitPart(".entries", "decode")
	b.Click("#newer")
	b.AwaitTexts(".opener", "quick-11", "quick-10", "quick-1")
	b.AwaitTexts(".opener[aria-expanded=true]", "quick-10")

	// By touch, and by its link, which opens a request that is not among the first rows.
	b.Resize(320, 640, "dark")
	b.Enter("#search", "slow")
	b.AwaitTexts(".opener", slow)
	b.Tap(".bar")
	b.AwaitPart(".facts", "Outcomedeadline")
	b.Open(fmt.Sprint(b.Eval("location.href")))
	b.AwaitPart(".facts", "Outcomedeadline", slow)
	b.AwaitFit()
	b.Await(`box(".opener").top >= 0 && box(".opener").bottom < innerHeight && one(".opener").scrollWidth <= one(".opener").clientWidth`)
	b.Tap(".opener")
	b.AwaitTexts(".detail")
	for _, id := range []string{"..", "a\tb", strings.Repeat("é", 129)} {
		b.Eval(fmt.Sprintf(`location.hash = "request=" + encodeURIComponent(%q)`, id))
		b.AwaitPart("#link-error", id+": a link cannot have this id")
	}
	b.Eval(fmt.Sprintf(`location.hash = "request=" + encodeURIComponent(%q)`, pageMarkup))
	b.AwaitPart("#link-error", "Cannot show the request "+pageMarkup+": not_found", "running when its server died")
	b.AwaitFit()

	// The history knows such an id by a hash.
	post("/v1/jobs", fmt.Sprintf(`{"id":%q,"prompt":"a"}`, pageMarkup))
	b.Open(fmt.Sprint(b.Eval("location.href")))
	b.AwaitPart(".facts", "Outcomestop")
	b.Tap(".opener")
	b.AwaitTexts(".detail")
	b.Tap(".opener")
	b.AwaitPart(".facts", "Outcomestop")
	b.AwaitTexts("#refusals td", "POST /v1/chat/completions", "400 invalid_job", "2") // and none of the page's
}
