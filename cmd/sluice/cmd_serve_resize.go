package main

import (
	"slices"

	"github.com/spf13/pflag"

	"github.com/sluice/sluice/internal/node"
	"github.com/sluice/sluice/internal/node/resize"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/internal/wire/protocol"
)

func operatorTokenFlag(flags *pflag.FlagSet, token *string) {
	defer natsGroup.open(flags)()
	flags.StringVar(token, "operator-token", "",
		"`token` that 'sluice resize' must have, and needed beside --nats-token; SLUICE_OPERATOR_TOKEN keeps it out of the process list")
}

func (s *server) checkOperatorToken() error {
	switch token := s.operatorToken; {
	case token == "":
		return nil
	case token == s.http.Token || slices.Contains(s.nats.remote.Tokens(), token):
		return wrongCall("--operator-token is the same as --token or the token for NATS, so every submitter could resize: choose another")
	case len(token) < resize.LeastTokenBytes:
		return wrongCall("--operator-token must have %d characters or more, or it could be guessed", resize.LeastTokenBytes)
	}
	return nil
}

// serveResizes answers 'sluice resize' from before the model loads. It returns nil for a process without a worker.
func (s *server) serveResizes(a *app, n *node.Node, hasWorker bool) (*resize.Server, error) {
	if !hasWorker {
		return nil, nil
	}
	replica, _, err := protocol.NameWorker(s.worker.config.Replica)
	if err != nil {
		return nil, err
	}
	return resize.Serve(n.Conn, resize.Config{
		Prefix: wire.Prefix(s.nats.prefix), Replica: replica, Target: n, Log: a.log,
		Token: s.operatorToken, SharesLogin: len(s.nats.remote.Tokens()) > 0,
	})
}
