package httpapi

import (
	"encoding/json"
	"fmt"
	"math"
	"regexp"
	"strings"
	"testing"
)

func TestAnswersAndErrorsCarryTheTimingsOfTheirJob(t *testing.T) {
	var log logLines
	f := newQueueRig(t).front(Config{RequestLog: log.requestLog()})
	const messages = `"messages": [{"role": "user", "content": %q}]`
	for _, route := range []struct{ path, fields, idPrefix string }{
		{"/v1/completions", `"prompt": %q`, "cmpl-"},
		{"/v1/chat/completions", messages, "chatcmpl-"},
		{"/v1/chat/completions", messages + `, "stream_options": {"include_usage": true}`, "chatcmpl-"},
		{"/v1/responses", `"input": %q`, "resp_"},
		{"/v1/messages", messages + `, "max_tokens": 9`, "msg_"},
	} {
		for _, c := range []struct {
			prompt   string
			streamed bool
			status   int
		}{{"Hi", false, 200}, {"Hi", true, 200}, {"fail", false, 400}, {"break", true, 200}} {
			body := fmt.Sprintf(`{"stream": %v, `+route.fields+"}", c.streamed, c.prompt)
			answer := exchange{line: "POST " + route.path, headers: "X-Request-Id: mine", body: body, status: c.status}.check(t, f.address)
			lines := strings.Split(strings.TrimSpace(strings.TrimSuffix(answer, "data: [DONE]\n\n")), "\n")
			_, last, _ := strings.Cut(lines[len(lines)-1], `"timings":`)
			var timings, logged struct {
				ID, Bottleneck, Route string
				RequestID             string             `json:"request_id"`
				TotalMS               float64            `json:"total_ms"`
				Ledger                map[string]float64 `json:"ledger_ms"`
			}
			if err := json.NewDecoder(strings.NewReader(last)).Decode(&timings); err != nil || strings.Count(answer, `"timings"`) != 1 {
				t.Errorf("%s %s: want timings on the last line alone, got %s", route.path, body, answer)
				continue
			}
			all := log.all()
			must(0, json.Unmarshal([]byte(all[len(all)-1]), &logged))
			if logged.ID != timings.ID || logged.RequestID != "mine" || logged.Route != "POST "+route.path ||
				logged.Bottleneck != timings.Bottleneck || math.Abs(logged.TotalMS-timings.TotalMS) > 0.01 {
				t.Errorf("%s %s: the answer has %+v, and the log %+v", route.path, body, timings, logged)
			}
			if !strings.HasPrefix(timings.ID, route.idPrefix) || c.status == 200 && strings.Count(answer, `"id":"`+timings.ID+`"`) < 2 {
				t.Errorf("%s %s: the job's id is not the answer's: %s", route.path, body, answer)
			}
			largestMS := timings.Ledger[timings.Bottleneck]
			header := fmt.Sprintf(`Server-Timing: total;dur=%.3f, \w+;dur=%.3f(, \w+;dur=[\d.]+)*\r`, timings.TotalMS, largestMS)
			if regexp.MustCompile(header).MatchString(answer) == c.streamed {
				t.Errorf("%s %s: want Server-Timing only without a stream, got %s", route.path, body, answer)
			}
		}
	}
}
