from tersely.strategies.base import Varying


class Shortest(Varying):
    name = "shortest"

    samples: int = 4

    async def solve(self, context):
        return min(
            await self.sample(context, self.samples), key=lambda each: (not each.finished, each.written)
        )
