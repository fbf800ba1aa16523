// Package rollmesh is a trainer's side of rollmesh: create a run, submit tasks, and read samples.
//
// Every call and stream outlasts a restart of the coordinator. A refusal is a gRPC status, which
// status.Code reads, and a context that ends gives its own error. An iterator's error is its last
// item, and leaving the loop ends its stream. A Client and its Runs are safe for concurrent use.
package rollmesh

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"

	"rollmesh/pb"
)

// Options are all optional.
type Options struct {
	// Address is HOST:PORT, tls://HOST:PORT or unix:PATH. Default: ROLLMESH_SERVER, then 127.0.0.1:7400.
	Address string
	// Token defaults to ROLLMESH_TOKEN, and for a local address to the one that `rollmesh serve` made.
	Token string
	// Reconnect is how long the coordinator may be away. Default: 10 minutes.
	Reconnect time.Duration
}

// A Client talks to one coordinator.
type Client struct {
	// Stub has every RPC, with the token. Its unary calls outlast a restart; its streams do not.
	Stub pb.CoordinatorServiceClient

	conn        *grpc.ClientConn
	address     string
	reconnect   time.Duration
	hasAnswered atomic.Bool
}

// NewClient returns a client that connects on its first call.
func NewClient(options Options) (*Client, error) {
	c := &Client{
		address:   cmp.Or(options.Address, os.Getenv("ROLLMESH_SERVER"), "127.0.0.1:7400"),
		reconnect: cmp.Or(options.Reconnect, 10*time.Minute),
	}
	conn, err := connect(c.address, options.Token, grpc.WithUnaryInterceptor(c.retryUnary))
	if err != nil {
		return nil, err
	}
	c.conn, c.Stub = conn, pb.NewCoordinatorServiceClient(conn)
	return c, nil
}

// Close ends the client's calls and streams. Its runs go on.
func (c *Client) Close() error {
	return c.conn.Close()
}

// CreateRun starts a run, or finds the one with this id and configuration. An empty id is made up.
func (c *Client) CreateRun(ctx context.Context, id string, config *pb.RunConfig) (*Run, error) {
	// Here and not by the coordinator, so that the call is safe to repeat.
	id = cmp.Or(id, fmt.Sprintf("%s-%06x", time.Now().Format("20060102-150405"), rand.N(1<<24)))
	if _, err := c.Stub.CreateRun(ctx, &pb.CreateRunRequest{RunId: id, Config: config}); err != nil {
		return nil, err
	}
	return c.Run(id), nil
}

// Run names a run that exists.
func (c *Client) Run(id string) *Run {
	return &Run{ID: id, client: c}
}
