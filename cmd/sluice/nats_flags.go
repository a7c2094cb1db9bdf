package main

import (
	"github.com/nats-io/nats.go"
	"github.com/spf13/pflag"

	"github.com/sluice/sluice/internal/node/broker"
	"github.com/sluice/sluice/internal/wire"
)

// localNATS is where serve listens unless it is told otherwise.
const localNATS = "127.0.0.1:4222"

// natsFlags say how to reach a pipeline.
type natsFlags struct {
	remote broker.Remote
	prefix prefixFlag
}

// register adds the flags for a command that joins a running server.
func (f *natsFlags) register(flags *pflag.FlagSet) {
	flags.StringVar(&f.remote.URL, "nats", "nats://"+localNATS, "`URL` of a NATS server, or of a cluster's nodes with commas")
	f.registerAccess(flags)
}

func (f *natsFlags) registerAccess(flags *pflag.FlagSet) {
	f.prefix = "sluice"
	flags.Var(&f.prefix, "prefix", "starts every subject, stream and bucket name")
	flags.StringVar(&f.remote.Token, "nats-token", "", "`token` for NATS; SLUICE_NATS_TOKEN keeps it out of the process list")
	flags.StringVar(&f.remote.Owner, "nats-owner", "", "another `user` whose NATS server on this machine may see your prompts, or \""+broker.AnyOwner+"\"")
	flags.StringVar(&f.remote.CredentialsFile, "nats-creds", "", "NATS credentials `file`")
	flags.StringVar(&f.remote.CAFile, "nats-ca", "", "`file` with the authority that signed the NATS server's certificate")
	flags.StringVar(&f.remote.CertFile, "nats-cert", "", "`file` with a client certificate for NATS")
	flags.StringVar(&f.remote.KeyFile, "nats-key", "", "`file` with the client certificate's key")
}

// connect is for a command that a person waits for: a server that is down is an error.
func (f *natsFlags) connect(a *app, name string) (*nats.Conn, error) {
	remote := f.remote
	remote.Name, remote.Log, remote.FailFast = "sluice "+name, a.log, true
	return broker.Connect(remote)
}

type prefixFlag string

func (p *prefixFlag) String() string { return string(*p) }
func (p *prefixFlag) Type() string   { return "name" }

func (p *prefixFlag) Set(text string) error {
	*p = prefixFlag(text)
	return wire.Prefix(text).Validate()
}
