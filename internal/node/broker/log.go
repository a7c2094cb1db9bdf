package broker

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/nats-io/nats.go"

	"github.com/sluice/sluice/internal/host/limitlog"
	"github.com/sluice/sluice/internal/wire"
)

const (
	maxLineBytes = 400
	kindBytes    = 40 // lines of the server that start alike are of one kind
)

// logClientError reports what nats.go met in the background.
func logClientError(l *limitlog.Log, subscription *nats.Subscription, err error) {
	if subscription == nil || !errors.Is(err, nats.ErrSlowConsumer) {
		l.Warn("client", "NATS", "error", err)
		return
	}
	subject := subjectKind(subscription.Subject)
	l.Warn(subject, "slow consumer: this process reads too slowly, and NATS messages were dropped", "subject", subject)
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
	connectionFault = regexp.MustCompile(`Slow Consumer (Detected|State): ` +
		`(MaxPending of \d+ Exceeded|WriteDeadline of \S+ exceeded)|` +
		`maximum (payload|connections|subscriptions|control line) exceeded`)
	// routine matches what a busy machine causes without harm, and refused logins, which the authenticator reports itself.
	routine = regexp.MustCompile(`authentication error|Slow Consumer Recovered|Producer was stalled|Readloop processing time| took `)
)

// serverLog implements server.Logger. It passes on what tells of lost messages, damaged storage and broken limits.
type serverLog struct {
	log     *limitlog.Log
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
		l.log.Warn(wire.Clip(line, kindBytes), "NATS server", "warning", wire.Clip(line, maxLineBytes))
		return
	}
	fault := cmp.Or(connectionFault.FindString(line), "a client broke the protocol")
	clientID, _ := strconv.ParseUint(connection[1], 10, 64)
	from := "this process, or one that has gone"
	if address := l.peer(clientID); address != nil {
		from = address.String()
	}
	l.log.Warn(fault, "NATS server", "warning", fault, "connection", from)
}

func (l *serverLog) Fatalf(format string, args ...any) {
	select {
	case l.fatal <- fmt.Sprintf(format, args...):
	default:
	}
}
