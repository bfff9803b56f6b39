"""Random operations against a model that is too simple to be wrong."""

import itertools

import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import Bundle, RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

from memfence_redis import EffectMismatch, LockBusy, NotOwner, StaleHead

namespaces, agents = st.sampled_from("ab"), st.sampled_from("xy")
payloads = st.sampled_from([None, 0, 1.0, [], {}, "é", 2**70])
examples = itertools.count()


def test_operations_match_the_model(fence):
    class Memory(RuleBasedStateMachine):
        heads = Bundle("heads")

        def __init__(self):
            super().__init__()
            self.task = f"task {next(examples)}"
            self.results = {}
            self.forget()

        def forget(self):
            self.chains, self.owners, self.keys = {"a": [], "b": []}, {"a": set(), "b": set()}, {}
            self.oldest = {"a": 0, "b": 0}

        def is_current(self, head):
            chain = self.chains[head.mem_ns]
            return head == chain[-1] if chain else head.mem_rev == 0

        def may_write(self, mem_ns, agent):
            return not self.chains[mem_ns] or agent in self.owners[mem_ns]

        def expect(self, action, head, agent, payload, parents=()):
            if not self.may_write(head.mem_ns, agent):
                pytest.raises(NotOwner, action)
            elif not all(map(self.is_current, [head, *parents])):
                pytest.raises(StaleHead, action)
            else:
                entry = action()
                assert (entry.mem_rev, repr(entry.payload)) == (head.mem_rev + 1, repr(payload))
                self.chains[head.mem_ns].append(entry)
                self.owners[head.mem_ns].add(agent)
                return entry
            return None

        @rule(target=heads, mem_ns=namespaces)
        def head(self, mem_ns):
            head = fence.head(self.task, mem_ns)
            assert self.is_current(head)
            return head

        @rule(head=heads, agent=agents, payload=payloads, key=st.sampled_from([None, "k"]))
        def commit(self, head, agent, payload, key):
            def action():
                return fence.commit(head, payload, agent_id=agent, key=key)

            if key and (first := self.keys.get(head.mem_ns)):
                pruned = first.mem_rev <= self.oldest[head.mem_ns]
                assert action() == (self.chains[head.mem_ns][-1] if pruned else first)
            elif (entry := self.expect(action, head, agent, payload)) and key:
                self.keys[head.mem_ns] = entry

        @rule(parent=heads, into=heads, agent=agents)
        def bridge(self, parent, into, agent):
            self.expect(lambda: fence.bridge([parent], into=into, payload=1, agent_id=agent), into, agent, 1, [parent])

        @rule(mem_ns=namespaces, agent=agents, payload=payloads)
        def commit_under_lock(self, mem_ns, agent, payload):
            def action():
                with fence.lock(self.task, mem_ns, agent_id=agent) as lock:
                    pytest.raises(LockBusy, fence.commit, lock.head, 0, agent_id=agent)
                    return lock.commit(payload)

            self.expect(action, fence.head(self.task, mem_ns), agent, payload)

        @rule(mem_ns=namespaces, agent=agents)
        def grant(self, mem_ns, agent):
            fence.grant(self.task, mem_ns, agent)
            self.owners[mem_ns].add(agent)

        @rule(mem_ns=namespaces)
        def prune(self, mem_ns):
            oldest = max(len(self.chains[mem_ns]) - 1, 0)
            assert fence.prune(self.task, mem_ns, keep=1) == oldest - self.oldest[mem_ns]
            self.oldest[mem_ns] = oldest

        @rule()
        def delete(self):
            fence.delete(self.task)
            self.forget()

        @rule(key=st.sampled_from("pq"), amount=st.integers(0, 1))
        def effect(self, key, amount):
            calls = []

            def pay(amount):
                calls.append(amount)
                return amount

            def action():
                return fence.effect(pay, {"amount": amount}, key=self.task + key)

            is_new = key not in self.results
            if self.results.setdefault(key, amount) == amount:
                assert action() == amount
            else:
                pytest.raises(EffectMismatch, action)
            assert len(calls) == is_new

        @invariant()
        def history_matches(self):
            for mem_ns, chain in self.chains.items():
                assert list(fence.history(self.task, mem_ns)) == chain[self.oldest[mem_ns] :]

        def teardown(self):
            assert fence.verify(self.task).problems == ()

    limits = settings(max_examples=10, stateful_step_count=25, suppress_health_check=list(HealthCheck))
    run_state_machine_as_test(Memory, settings=limits)
