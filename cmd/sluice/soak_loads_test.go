//go:build integration && linux

package main

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/wire"
)

type load struct {
	name string
	run  func(name string)
}

const (
	answered   = "answered"
	overloaded = "overloaded"
	invalid    = "invalid_job"
	tooLong    = "context_length_exceeded"
)

func (s *soak) loads() []load {
	words := func(bytes int) string { return strings.Repeat("lorem ipsum ", bytes/12) }
	each := func(count int, body func(i int) string, allowed ...string) func(string) {
		return func(name string) { atOnce(count, func(i int) { s.post(name, body(i), allowed...) }) }
	}
	same := func(body string) func(int) string { return func(int) string { return body } }
	long := fmt.Sprintf(`"max_tokens":%d,"ignore_eos":true`, s.tokens)
	logprobs := chatBody("Hi", `"n":128,"logprobs":true,"top_logprobs":20,`+long)
	return []load{
		{"a large chat with 128 choices", each(1, same(chatBody(words(720_000), `"n":128`)), tooLong, overloaded)},
		{"8 large chats", each(8, same(chatBody(words(720_000), `"n":1`)), tooLong, overloaded)},
		{"12 chats that prefill must fetch", each(12, same(chatBody(words(800_000), `"n":1`)), tooLong, overloaded)},
		{"8 chats of the largest size", each(8, same(chatBody(words(wire.MaxJobBytes-100), `"n":1`)), tooLong, overloaded)},
		{"one huge word", each(4, same(chatBody(strings.Repeat("a", 720_000), `"n":1`)), tooLong, overloaded)},
		{"16 large enums", each(16, enumBody, answered, overloaded)},
		{"128 choices with logprobs", each(1, same(logprobs), answered, overloaded)},
		{"128 streamed choices", each(2, same(chatBody("Hi", `"n":128,"stream":true,"logprobs":true,"top_logprobs":5,`+long)), answered, overloaded)},
		{"at and beyond the limits", s.tryLimits},
		{"200 unfinished uploads", s.uploadWithoutEnd},
		{"callers that hang up or do not read", func(string) { s.abandon(chatBody("Hi", `"n":8,"stream":true,"logprobs":true,"top_logprobs":20`)) }},
		{"300 jobs of 58 KB on NATS", func(name string) { s.publish(name, 300, strings.Repeat("a1 ", 58_000/3)) }},
		{"200 jobs of 700 KB on NATS", func(name string) { s.publish(name, 200, words(700_000)) }},
		{"200 jobs of 700 KB that wait for no ack", func(name string) { s.flood(name, 200, words(700_000), "sluice.jobs", "sluice.queue") }},
		{"10 queued jobs of 800 KB, in pieces", func(name string) { s.queue(name, 10, words(800_000), overloaded) }},
		{"200 queued jobs of 500 KB", func(name string) { s.queue(name, 200, words(500_000)) }},
	}
}

func atOnce(count int, do func(i int)) {
	var running sync.WaitGroup
	for i := range count {
		running.Go(func() { do(i) })
	}
	running.Wait()
}

func chatBody(content, fields string) string {
	return `{"messages":[{"role":"user","content":"` + content + `"}],` + fields + `}`
}

func listOf(count int, format string) string {
	items := make([]string, count)
	for i := range items {
		items[i] = fmt.Sprintf(format, i)
	}
	return "[" + strings.Join(items, ",") + "]"
}

func enumBody(i int) string {
	schema := `{"enum":` + listOf(4500, fmt.Sprintf(`"%%d-product-%d"`, i)) + `}`
	return chatBody("Pick one.", `"max_tokens":4,"response_format":{"type":"json_schema","json_schema":{"schema":`+schema+`}}`)
}

func (s *soak) post(load, body string, allowed ...string) {
	outcome, _ := s.ask(body)
	s.note(load, outcome, allowed...)
}

// ask returns the outcome of a chat, and the end of its answer.
func (s *soak) ask(body string) (outcome, detail string) {
	return readOutcome((&http.Client{Timeout: 3 * patience}).Post(s.url+"/v1/chat/completions", "application/json", strings.NewReader(body)))
}

// outcomeOf is "answered" for an answer that is whole, or else an error's code.
func outcomeOf(response *http.Response, err error) string {
	outcome, _ := readOutcome(response, err)
	return outcome
}

func readOutcome(response *http.Response, err error) (outcome, detail string) {
	if err != nil {
		return err.Error(), ""
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	end := body[max(0, len(body)-4096):]
	outcome = response.Status
	switch code := regexp.MustCompile(`\{"error":\{"code":"(\w+)"`).FindSubmatch(end); {
	case err != nil:
		outcome = err.Error()
	case code != nil:
		outcome = string(code[1])
	case response.StatusCode == http.StatusOK && (bytes.HasSuffix(end, []byte("data: [DONE]\n\n")) || json.Valid(body)):
		outcome = answered
	}
	return outcome, string(end)
}

// tryLimits sends a request at each limit of docs/jobs.md and docs/http.md, and one beyond it.
func (s *soak) tryLimits(name string) {
	const one = `"max_tokens":1,`
	padded := func(bytes int) string {
		body := chatBody("Hi", one+`"padding":""`)
		return strings.Replace(body, `""`, `"`+strings.Repeat("x", bytes-len(body))+`"`, 1)
	}
	for _, limit := range []struct {
		most    int
		body    func(size int) string
		refusal string
	}{
		{wire.MaxJobBytes, padded, tooLong},
		{128, func(n int) string { return chatBody("Hi", one+fmt.Sprint(`"n":`, n)) }, invalid},
		{wire.MaxStops, func(n int) string { return chatBody("Hi", one+`"stop":`+listOf(n, `"%0256d"`)) }, invalid},
		{wire.MaxLogprobs, func(n int) string { return chatBody("Hi", one+fmt.Sprint(`"logprobs":true,"top_logprobs":`, n)) }, invalid},
		{wire.MaxSaltBytes, func(n int) string { return chatBody("Hi", one+`"user":"`+strings.Repeat("u", n)+`"`) }, invalid},
		{64, func(n int) string {
			return chatBody("Hi", one+`"chat_template_kwargs":`+strings.Repeat(`{"a":`, n)+"1"+strings.Repeat("}", n))
		}, invalid},
		{wire.MaxTools, func(n int) string {
			return chatBody("Hi", one+`"tool_choice":"none","tools":`+listOf(n, `{"type":"function","function":{"name":"f%d"}}`))
		}, invalid},
	} {
		s.post(name, limit.body(limit.most), answered, tooLong, overloaded)
		s.post(name, limit.body(limit.most+1), limit.refusal, overloaded)
	}
	for _, messages := range []int{2000, 8000, 25_000} {
		s.post(name, `{"messages":`+listOf(messages, `{"role":"user","content":"%d"}`)+`}`, tooLong, overloaded)
	}
	s.post(name, `{"messages":[`+strings.Repeat("{},", 340_000)+`{}]}`, invalid, tooLong, overloaded)
}

// dial opens a connection and sends some text, of which the server may refuse the rest.
func (s *soak) dial(text string) net.Conn {
	conn, err := net.Dial("tcp", strings.TrimPrefix(s.url, "http://"))
	if err != nil {
		s.t.Error(err)
		conn, _ = net.Pipe()
	}
	_ = conn.SetDeadline(time.Now().Add(patience))
	_, _ = io.WriteString(conn, text)
	return conn
}

func postHeaders(bodyBytes int) string {
	return fmt.Sprintf("POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n", bodyBytes)
}

// uploadWithoutEnd holds back the last byte of each body for a while.
func (s *soak) uploadWithoutEnd(name string) {
	const size = 1_000_000
	text := postHeaders(size) + strings.Repeat(" ", size-1)
	var conns []net.Conn
	for range 200 {
		conns = append(conns, s.dial(text))
	}
	time.Sleep(time.Second)
	for _, conn := range conns {
		_, _ = io.WriteString(conn, " ")
		s.note(name, outcomeOf(http.ReadResponse(bufio.NewReader(conn), nil)), invalid, overloaded) //nolint:bodyclose // outcomeOf does
		conn.Close()
	}
}

// abandon starts answers without end, reads none of them, and hangs up at different times.
func (s *soak) abandon(body string) {
	atOnce(12, func(i int) {
		defer s.dial(postHeaders(len(body)) + body).Close()
		time.Sleep(time.Duration(i) * 250 * time.Millisecond)
	})
}

// floodConnections opens more connections than any allowance holds, each with long headers that never end. The server
// must refuse by name meanwhile, and answer afterwards.
func (s *soak) floodConnections() {
	var conns []net.Conn
	for range 900 {
		conns = append(conns, s.dial("GET /health HTTP/1.1\r\n"+strings.Repeat("A: b\r\n", 600*(1+len(conns)%8))))
	}
	body := chatBody("Hi", `"max_tokens":1`)
	last := s.dial(postHeaders(len(body)) + body)
	s.note("900 connections", outcomeOf(http.ReadResponse(bufio.NewReader(last), nil)), answered, overloaded) //nolint:bodyclose // as above
	for _, conn := range append(conns, last) {
		conn.Close()
	}
	eventually(s.t, "the server answers again", func() bool {
		status, _ := get(s.t, s.url+"/health", "")
		return status == http.StatusOK
	})
}

// publish sends direct jobs as fast as NATS takes them.
func (s *soak) publish(name string, count int, prompt string) {
	conn := connect(s.t, s.natsURL)
	defer conn.Close()
	replies, err := conn.SubscribeSync(conn.NewInbox())
	body := []byte(`{"max_tokens":1,"timeout_s":5,"prompt":"` + prompt + `"}`)
	for i := 0; i < count && err == nil; i++ {
		err = conn.PublishRequest("sluice.jobs", replies.Subject, body)
	}
	for i := 0; i < count && err == nil; i++ {
		reply, failure := replies.NextMsg(patience)
		err = failure
		if err == nil {
			s.noteResult(name, reply.Data, client.ErrContextExceeded.Code, overloaded, client.ErrDeadline.Code)
		}
	}
	if err != nil {
		s.t.Errorf("%s: %v", name, err)
	}
}

// flood publishes jobs to each subject as fast as NATS takes them, with no reply subject.
func (s *soak) flood(name string, count int, prompt string, subjects ...string) {
	conn := connect(s.t, s.natsURL)
	defer conn.Close()
	body := []byte(`{"max_tokens":1,"prompt":"` + prompt + `"}`)
	for _, subject := range subjects {
		var err error
		for i := 0; i < count && err == nil; i++ {
			err = conn.Publish(subject, body)
		}
		if err = errors.Join(err, conn.Flush()); err != nil {
			s.t.Errorf("%s: %v", name, err)
		}
	}
}

func (s *soak) noteResult(name string, body []byte, allowed ...string) {
	var result client.Result
	switch err := json.Unmarshal(body, &result); {
	case err != nil:
		s.note(name, err.Error())
	case result.Error != nil:
		s.note(name, result.Error.Code, allowed...)
	default:
		s.note(name, answered, allowed...)
	}
}

func (s *soak) queue(name string, count int, prompt string, allowed ...string) {
	path := filepath.Join(s.t.TempDir(), "jobs.jsonl")
	var jobs bytes.Buffer
	for range count {
		fmt.Fprintf(&jobs, `{"id":%q,"max_tokens":1,"prompt":%q}`+"\n", wire.NewID(), prompt)
	}
	if err := os.WriteFile(path, jobs.Bytes(), 0o600); err != nil {
		s.t.Error(err)
	}
	output := finish(s.t, command(s.t, "submit", "--queue", "--jobs", path, "--nats", s.natsURL), "")
	if lines := strings.Count(output.stdout, "\n"); lines != count {
		s.t.Errorf("%s: %d results\n%s", name, lines, output.stderr)
	}
	for line := range strings.Lines(output.stdout) {
		s.noteResult(name, []byte(line), append(allowed, client.ErrContextExceeded.Code)...)
	}
}
