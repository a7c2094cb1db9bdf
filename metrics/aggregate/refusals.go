package aggregate

import (
	"cmp"
	"slices"
	"strconv"

	"github.com/sluice/sluice/metrics"
)

// maxAnswerKinds bounds each table of answers. Sluice's own routes, codes and statuses make far fewer.
const maxAnswerKinds = 1024

// answerKind has the zero value in a field by which its table does not count.
type answerKind struct {
	route, code string
	status      int
}

// answers counts what the fronts have answered.
type answers map[answerKind]int64

func (c answers) add(kind answerKind, n int64) {
	if _, known := c[kind]; !known && len(c) >= maxAnswerKinds {
		kind = answerKind{route: otherLabel, code: otherLabel}
	}
	c[kind] += n
}

// refusals lists the most frequent first.
func (c answers) refusals() []metrics.Refusal {
	list := make([]metrics.Refusal, 0, len(c))
	for kind, n := range c {
		list = append(list, metrics.Refusal{Route: kind.route, Code: kind.code, Status: kind.status, Count: n})
	}
	slices.SortFunc(list, func(a, b metrics.Refusal) int {
		return cmp.Or(cmp.Compare(b.Count, a.Count), cmp.Compare(a.Route, b.Route), cmp.Compare(a.Code, b.Code), a.Status-b.Status)
	})
	return list
}

// CountRefusal counts a request that was turned away, so that no job of it was admitted. route must come from a fixed set.
// status is that of an HTTP answer, and zero over NATS.
func (a *Aggregator) CountRefusal(route, code string, status int) {
	if !isIdentifier(code) {
		code = otherLabel
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.refused.add(answerKind{route, code, status}, 1)
	if code == overloadedCode {
		a.continueOverload().Requests++
	}
}

// CountHTTP counts an HTTP request that has been answered, whatever the outcome. route must come from a fixed set.
func (a *Aggregator) CountHTTP(route string, status int) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.answered.add(answerKind{route: route, status: status}, 1)
}

func sumRefusals(snapshots []*snapshot) []metrics.Refusal {
	sum := answers{}
	for _, s := range snapshots {
		for _, r := range s.Refused {
			sum.add(answerKind{r.Route, r.Code, r.Status}, r.Count)
		}
	}
	return sum.refusals()
}

func (s *scrape) addAnswers(answered, refused answers) {
	for kind, n := range answered {
		s.counter("http_requests_total", "HTTP requests that were answered, by status.", float64(n),
			"route", kind.route, "code", strconv.Itoa(kind.status))
	}
	byCode := answers{}
	for kind, n := range refused {
		byCode.add(answerKind{route: kind.route, code: kind.code}, n)
	}
	for kind, n := range byCode {
		s.counter("request_refusals_total", "HTTP and NATS requests that were turned away before any job began, by error code.",
			float64(n), "route", kind.route, "code", kind.code)
	}
}
