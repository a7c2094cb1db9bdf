package resize

import (
	"cmp"
	"crypto/hmac"
	"encoding/hex"
	"encoding/json"
	"errors"
	"log/slog"
	"sync"

	"github.com/nats-io/nats.go"

	"github.com/sluice/sluice/internal/host/limitlog"
	"github.com/sluice/sluice/internal/wire"
)

// waitingMessages may wait on each subject. NATS drops more.
const waitingMessages = 256

// Target is the process that is resized. Its methods are called only after Server.SetReady.
type Target interface {
	Division() *Division
	Resize(Change) (Result, error)
}

// Config describes a Server.
type Config struct {
	Prefix  wire.Prefix
	Replica string
	Target  Target
	// Token, if set, is what every order must be signed with. Otherwise any sender is an operator, unless SharesLogin.
	Token string
	// SharesLogin says that submitters log in to NATS as the worker does.
	SharesLogin bool
	Log         *slog.Logger
}

// Server answers for one process. A nil one is for a process without a worker, and does nothing.
type Server struct {
	config        Config
	id            string
	log           *limitlog.Log
	subscriptions []*nats.Subscription
	calls         sync.WaitGroup // into the target

	mu               sync.Mutex
	state, challenge string
	isReady          bool // or has been
	isResizing       bool
	isClosed         bool
}

// Serve answers as a worker that is loading. The caller must Close the server before the target.
func Serve(conn *nats.Conn, config Config) (*Server, error) {
	s := &Server{config: config, id: wire.NewID(), state: Loading, challenge: wire.NewID()}
	s.log = limitlog.New(cmp.Or(config.Log, slog.New(slog.DiscardHandler)))
	for _, route := range []struct {
		subject string
		handle  nats.MsgHandler
	}{{orderSubject(config.Prefix, s.id), s.onOrder}, {rollCallSubject(config.Prefix), s.onRollCall}} {
		subscription, err := conn.Subscribe(route.subject, route.handle)
		if err == nil {
			s.subscriptions = append(s.subscriptions, subscription)
			err = subscription.SetPendingLimits(waitingMessages, waitingMessages*maxOrderBytes)
		}
		if err != nil {
			s.Close()
			return nil, err
		}
	}
	return s, nil
}

// SetReady says that the target has started.
func (s *Server) SetReady() {
	if s == nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.state, s.isReady = Ready, true
}

// Drain refuses further resizes.
func (s *Server) Drain() {
	if s == nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.state = Draining
}

// Close waits for a resize that is under way.
func (s *Server) Close() {
	if s == nil {
		return
	}
	for _, subscription := range s.subscriptions {
		_ = subscription.Unsubscribe() // fails only on a closed connection
	}
	s.mu.Lock()
	s.isClosed, s.state = true, Draining
	s.mu.Unlock()
	s.calls.Wait()
}

func respond(request *nats.Msg, reply any) {
	encoded, _ := json.Marshal(reply) // numbers and strings cannot fail
	_ = request.Respond(encoded)      // a caller that is gone needs no answer
}

func (s *Server) onRollCall(request *nats.Msg) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.isClosed {
		return
	}
	self := Worker{Replica: s.config.Replica, State: s.state, ID: s.id, Challenge: s.challenge}
	if s.isReady {
		self.Division = s.config.Target.Division()
	}
	respond(request, self)
}

// onOrder answers an empty message with an empty one, as a sign of life.
func (s *Server) onOrder(request *nats.Msg) {
	if len(request.Data) == 0 {
		_ = request.Respond(nil)
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	change, err := s.admit(request)
	if err != nil {
		s.log.Warn("resize", "refused a resize", "reason", err)
		respond(request, answer{Refusal: err.Error()})
		return
	}
	s.isResizing, s.challenge = true, wire.NewID()
	s.calls.Go(func() {
		result, err := s.config.Target.Resize(change)
		s.mu.Lock()
		s.isResizing = false
		s.mu.Unlock()
		if err != nil {
			respond(request, answer{Refusal: err.Error()})
		} else {
			respond(request, answer{Result: &result})
		}
	})
}

func (s *Server) admit(request *nats.Msg) (Change, error) {
	var o order
	switch err := s.authorize(request); {
	case err != nil:
		return Change{}, err
	case request.Reply == "" || len(request.Data) > maxOrderBytes || json.Unmarshal(request.Data, &o) != nil || o.Replica != s.config.Replica:
		return Change{}, errors.New("the message is no order of 'sluice resize' for this worker")
	case s.state == Loading:
		return Change{}, errors.New("it is still loading its model: try again when it is ready")
	case s.state == Draining:
		return Change{}, errors.New("it is draining, and will stop")
	case s.isResizing:
		return Change{}, errors.New("another resize is under way: try again when it has ended")
	case o.Challenge != s.challenge:
		return Change{}, errors.New("another resize has just come first: try again")
	}
	return o.Change, nil
}

func (s *Server) authorize(request *nats.Msg) error {
	signature, _ := hex.DecodeString(request.Header.Get(signatureHeader)) // what is left of a bad one will not match
	switch token := s.config.Token; {
	case token == "" && s.config.SharesLogin:
		return errors.New("only an operator may resize, and the NATS token is also that of submitters: " +
			"start the worker with SLUICE_OPERATOR_TOKEN, and give 'sluice resize' the same")
	case token == "":
		return nil
	case len(signature) == 0:
		return errors.New("only an operator may resize: set SLUICE_OPERATOR_TOKEN to the worker's operator token")
	case !hmac.Equal(signature, sign(token, request.Data)):
		return errors.New("only an operator may resize, and this operator token is not the worker's")
	}
	return nil
}
