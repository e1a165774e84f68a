import asyncio

import pytest

from attune.common.background import pacer as pacer_module
from attune.common.background.pacer import Pacer, end_turn


def test_users_take_turns_in_rotation_and_one_who_goes_first_passes_only_their_own():
    async def scenario():
        pacer, order = Pacer(), []

        async def take(name, goes_first=False):
            await pacer.wait(name[0], goes_first)
            order.append(name)

        await asyncio.gather(take("a1"), take("a2"), take("b1"), take("a3"), take("b2"), take("b3", goes_first=True))
        return order

    assert asyncio.run(scenario()) == ["a1", "b3", "a2", "b1", "a3", "b2"]


def test_a_turn_that_waits_fails_or_is_given_up_holds_up_no_other():
    async def scenario():
        pacer, last_has_run = Pacer(), asyncio.Event()

        async def waiting():
            async with pacer.turn("a"), pacer.turn("a"):
                await last_has_run.wait()

        async def failing():
            with pytest.raises(KeyError):
                async with pacer.turn("a"):
                    raise KeyError

        tasks = [asyncio.create_task(each) for each in (waiting(), pacer.wait("a"), failing())]
        await asyncio.sleep(0)
        tasks.pop(1).cancel()
        await pacer.wait("a")
        last_has_run.set()
        return await asyncio.gather(*tasks)

    assert asyncio.run(scenario()) == [None, None]


def test_a_nested_turn_waits_again_once_the_outer_one_has_been_passed_over():
    async def scenario():
        pacer, order, is_passed_over = Pacer(), [], asyncio.Event()

        async def long_one():
            async with pacer.turn("a"):
                await pacer.wait("a")
                order.append("nested at once")
                await is_passed_over.wait()
                await pacer.wait("a")
                order.append("nested later")

        async def short_one(name):
            await pacer.wait("a")
            is_passed_over.set()
            order.append(name)

        await asyncio.gather(long_one(), *map(short_one, ["first", "second", "third"]))
        return order

    assert asyncio.run(scenario()) == ["nested at once", "first", "second", "third", "nested later"]


def test_only_a_task_itself_ends_its_turn_and_the_next_then_begins_at_once(monkeypatch):
    # Otherwise the pacer would go on by itself after a moment.
    monkeypatch.setattr(pacer_module, "_CHECK_SECONDS", 3600)

    async def scenario():
        pacer, order, second_has_run = Pacer(), [], asyncio.Event()

        async def child():
            end_turn()

        async def first():
            async with pacer.turn("a"):
                await asyncio.create_task(child())
                for _ in range(10):
                    await asyncio.sleep(0)
                order.append("first waits")
                end_turn()
                await second_has_run.wait()

        async def second():
            await pacer.wait("b")
            order.append("second")
            second_has_run.set()

        await asyncio.wait_for(asyncio.gather(first(), second()), 30)
        return order

    assert asyncio.run(scenario()) == ["first waits", "second"]
