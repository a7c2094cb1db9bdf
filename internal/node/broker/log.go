package broker

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/sluice/sluice/internal/wire"
)

const (
	logPeriod    = time.Minute
	linesPerKind = 5  // in a period
	maxKinds     = 32 // in a period
	maxLineBytes = 400
	kindBytes    = 40 // lines of the server that start alike are of one kind
)

// limitedLog writes warnings at a bounded rate. Each kind has its own share, so that a flood of one hides no other.
type limitedLog struct {
	log *slog.Logger

	mu          sync.Mutex
	periodStart time.Time
	lines       map[string]int // in this period, by kind
	suppressed  int            // since the last line
}

func (l *limitedLog) warn(kind, message string, attributes ...any) {
	suppressed, allowed := l.take(kind)
	if !allowed {
		return
	}
	if suppressed > 0 {
		attributes = append(attributes, "earlier_warnings_suppressed", suppressed)
	}
	l.log.Warn(message, attributes...)
}

func (l *limitedLog) take(kind string) (suppressed int, allowed bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if time.Since(l.periodStart) >= logPeriod {
		l.periodStart, l.lines = time.Now(), map[string]int{}
	}
	if l.lines[kind] == linesPerKind || l.lines[kind] == 0 && len(l.lines) == maxKinds {
		l.suppressed++
		return 0, false
	}
	l.lines[kind]++
	suppressed, l.suppressed = l.suppressed, 0
	return suppressed, true
}

// clientError reports what nats.go met in the background.
func (l *limitedLog) clientError(subscription *nats.Subscription, err error) {
	if subscription == nil || !errors.Is(err, nats.ErrSlowConsumer) {
		l.warn("client", "NATS", "error", err)
		return
	}
	subject := subjectKind(subscription.Subject)
	l.warn(subject, "slow consumer: this process reads too slowly, and NATS messages were dropped", "subject", subject)
}

// subjectKind replaces the ids in a subject by *. They differ for each job, and some are secrets.
func subjectKind(subject string) string {
	tokens := strings.Split(subject, ".")
	for i := 1; i < len(tokens); i++ {
		if tokens[0] == "_INBOX" || !subjectWord.MatchString(tokens[i]) {
			tokens[i] = "*"
		}
	}
	return strings.Join(tokens, ".")
}

var (
	// subjectWord matches the words of our subjects and JetStream's, but no random id.
	subjectWord = regexp.MustCompile(`^([a-z]{1,14}|[A-Z]{1,8}|>)$`)
	// aboutConnection matches how the server starts a line about one connection.
	aboutConnection = regexp.MustCompile(`^\S+ - cid:(\d+)`)
	// connectionFault matches what is passed on of such a line. The rest can quote the connection's login and messages.
	connectionFault = regexp.MustCompile(`Slow Consumer (Detected|State): (MaxPending of \d+ Exceeded|WriteDeadline of \S+ exceeded)|` +
		`maximum (payload|connections|subscriptions|control line) exceeded`)
	// routine matches what a busy machine causes without harm, and refused logins, which admission reports itself.
	routine = regexp.MustCompile(`authentication error|Slow Consumer Recovered|Producer was stalled|Readloop processing time| took `)
)

// serverLog implements server.Logger. It passes on what tells of lost messages, damaged storage and broken limits.
type serverLog struct {
	log     *limitedLog
	peer    func(clientID uint64) net.Addr
	onError func(line string)
	fatal   chan string
}

func (*serverLog) Debugf(string, ...any) {}
func (*serverLog) Tracef(string, ...any) {}

// Noticef is the only way in which the server says that it has dropped a slow connection.
func (l *serverLog) Noticef(format string, args ...any) {
	if strings.Contains(format, "Slow Consumer") {
		l.Warnf(format, args...)
	}
}

func (l *serverLog) Errorf(format string, args ...any) {
	l.onError(fmt.Sprintf(format, args...))
	l.Warnf(format, args...)
}

func (l *serverLog) Warnf(format string, args ...any) {
	args = slices.Clone(args)
	for i, arg := range args {
		if message, isMessage := arg.([]byte); isMessage {
			args[i] = fmt.Sprintf("%d bytes", len(message))
		}
	}
	line := strings.TrimSpace(fmt.Sprintf(format, args...))
	if routine.MatchString(line) {
		return
	}
	if strings.HasPrefix(line, "Invalid JetStream request") { // its reason quotes the request
		line, _, _ = strings.Cut(line, ": ")
	}
	connection := aboutConnection.FindStringSubmatch(line)
	if connection == nil {
		l.log.warn(wire.Clip(line, kindBytes), "NATS server", "warning", wire.Clip(line, maxLineBytes))
		return
	}
	fault := cmp.Or(connectionFault.FindString(line), "a client broke the protocol")
	clientID, _ := strconv.ParseUint(connection[1], 10, 64)
	from := "this process, or one that has gone"
	if address := l.peer(clientID); address != nil {
		from = address.String()
	}
	l.log.warn(fault, "NATS server", "warning", fault, "connection", from)
}

func (l *serverLog) Fatalf(format string, args ...any) {
	select {
	case l.fatal <- fmt.Sprintf(format, args...):
	default:
	}
}
